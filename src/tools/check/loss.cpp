#include "tools/check/loss.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/table.h"
#include "base/text.h"
#include "model/post_training.h"
#include "tools/check/elements.h"

namespace lowbeam::check {
namespace {

/// How one output differs from the float model's, over any number of calls.
class Tally {
 public:
  void add(const Tensor& actual, const Tensor& expected) {
    const std::vector<double> got = values_of(actual);
    const std::vector<double> wanted = values_of(expected);
    is_float_ = is_float(expected.dtype());
    const bool is_alike = actual.shape() == expected.shape();  // a size may depend on the data
    for (size_t i = 0; i < wanted.size(); ++i) add(is_alike ? got[i] : 0, wanted[i], is_alike);
    const int64_t width = expected.rank() == 0 ? 0 : expected.shape().back();
    if (!is_float_ || expected.rank() > 3 || width < 2) return;  // it is an image, or has nothing to choose from
    const auto choice = [&](const std::vector<double>& scores, int64_t first) {
      return std::max_element(scores.begin() + first, scores.begin() + first + width) - scores.begin();
    };
    for (int64_t first = 0; first < expected.count(); first += width, ++rows_) {
      agreeing_ += is_alike && choice(got, first) == choice(wanted, first) ? 1 : 0;
    }
  }

  double error() const {
    if (difference_ == 0) return 0;
    return is_float_ ? std::sqrt(difference_ / norm_) : difference_ / norm_;
  }

  std::optional<double> agreement() const {
    if (!is_float_) return 1 - error();
    return rows_ == 0 ? std::nullopt : std::optional(agreeing_ / rows_);
  }

 private:
  static std::vector<double> values_of(const Tensor& tensor) {
    std::vector<double> values(tensor.count());
    for_each_element(tensor, [&](int64_t position, double value) { values[position] = value; });
    return values;
  }

  void add(double got, double wanted, bool is_alike) {
    const bool is_same = is_alike && (got == wanted || (std::isnan(got) && std::isnan(wanted)));
    if (!is_float_) {
      difference_ += is_same ? 0 : 1, norm_ += 1;
    } else if (!is_same) {  // what quantizing cannot touch, such as a mask's huge number, would hide every difference
      const bool are_finite = std::isfinite(got) && std::isfinite(wanted);
      difference_ += are_finite ? (got - wanted) * (got - wanted) : ir::kInfinity;
      norm_ += are_finite ? wanted * wanted : 0;
    }
  }

  bool is_float_ = true;
  double difference_ = 0;
  double norm_ = 0;
  double rows_ = 0;
  double agreeing_ = 0;
};

/// The user's outputs come first, and then what the model writes to its inputs.
void add_call(std::vector<Tally>& tallies, std::span<const Tensor> actual, std::span<const Tensor> expected) {
  for (size_t i = 0; i < tallies.size(); ++i) tallies[i].add(actual[i], expected[i]);
}

double mean_square(const std::vector<Tally>& tallies) {
  double total = 0;
  for (const Tally& tally : tallies) total += tally.error() * tally.error() / static_cast<double>(tallies.size());
  return total;
}

/// Finds the worst layers without trying each one. The layers' squared errors about add up, so a range of layers is
/// halved by trying one half, and the search goes on in the range that looks worst.
class LayerSearch {
 public:
  using Try = std::function<double(size_t first, size_t end)>;

  /// Returns the indices of the worst layers with their squared errors, the worst first.
  static std::vector<std::pair<size_t, double>> run(size_t count, double total, const Try& try_range) {
    constexpr size_t kWanted = 5;
    constexpr int kMaxTrials = 32;
    std::vector<Range> ranges = {{0, count, total, true}};
    std::vector<std::pair<size_t, double>> found;
    for (int trials = 0; !ranges.empty() && found.size() < kWanted && (trials < kMaxTrials || found.empty());) {
      std::ranges::sort(ranges, {}, &Range::promise);
      const auto [first, end, square, is_measured] = ranges.back();
      ranges.pop_back();
      if (end - first == 1) {
        found.emplace_back(first, is_measured ? square : (++trials, try_range(first, end)));
        continue;
      }
      const size_t middle = (first + end) / 2;
      const double of_first_half = (++trials, try_range(first, middle));
      ranges.push_back({first, middle, of_first_half, true});
      // If one half has nearly all of the error, the difference says little about the other.
      const bool is_telling = of_first_half < 0.8 * square;
      ranges.push_back(
          {middle, end, is_telling ? square - of_first_half : (++trials, try_range(middle, end)), !is_telling});
    }
    std::ranges::stable_sort(found, std::greater(), [](const auto& entry) { return entry.second; });
    return found;
  }

 private:
  struct Range {
    size_t first;
    size_t end;
    double square;
    bool is_measured;

    /// Between the error of its worst layer if all are alike, and if one has it all.
    double promise() const { return square / std::sqrt(end - first); }
  };
};

std::string percent(double share) { return fmt::format("{:.3g}%", 100 * share); }

}  // namespace

std::string Loss::str() const {
  constexpr size_t kListed = 8;
  Table rows = {{"output", "error", "agreement"}};
  for (const Output& output : std::span(outputs).first(std::min(outputs.size(), kListed))) {
    rows.push_back({output.name, percent(output.error), output.agreement ? percent(*output.agreement) : ""});
  }
  if (outputs.size() > kListed) rows.push_back({fmt::format("and {} more", outputs.size() - kListed), "", ""});
  std::string text = format_table("Against the model without quantize, on " + counted(calls, "call"), rows, "<>>");
  if (layers.empty()) return text;
  rows.clear();
  for (const Layer& layer : layers)
    rows.push_back({layer.module.empty() ? layer.weight : layer.module, percent(layer.error)});
  text += format_table("The layers that lose most, each quantized alone", rows, "<>");
  if (keep_float32.empty())
    return text + "The loss is spread over many layers, so keeping a few in float32 would not help\n";
  return text + fmt::format("keep_float32=[{}] takes the error from {} to {}\n", join(keep_float32, json_string),
                            percent(error), percent(error_if_kept));
}

Loss measure_loss(const Model& imported, const Compilation& compiled, const Runner& run, const Calls& calls,
                  const std::function<void(const std::string&)>& on_progress) {
  /// Each trial of some layers compiles the model and runs it, so it gets only the first calls.
  constexpr size_t kTrialCalls = 4;
  const CompileOptions& given = compiled.options;
  const Compilation floats =
      compile(imported, {.precision = given.precision, .keep_float32 = given.keep_float32, .threads = given.threads},
              target_named("cpu"));
  const auto runner_of = BackendUnderTest::engine(floats).build;
  const std::vector<std::string> names = imported.output_names();
  Loss loss{.calls = std::ssize(calls)};

  const Runner exact = runner_of(floats.model);
  const auto tally_all = [&](const Runner& quantized, std::string_view activity) {
    std::vector<Tally> tallies(names.size());
    for (size_t i = 0; i < calls.size(); ++i) {
      on_progress(fmt::format("{}, call {} of {}", activity, i + 1, calls.size()));
      add_call(tallies, quantized(calls[i]), exact(calls[i]));
    }
    return tallies;
  };
  const std::vector<Tally> tallies = tally_all(run, "measuring the loss");
  for (size_t i = 0; i < names.size(); ++i)
    loss.outputs.push_back({names[i], tallies[i].error(), tallies[i].agreement()});
  loss.error = std::sqrt(mean_square(tallies));

  const passes::Quantization& quantization = compiled.quantization.value();
  std::vector<passes::QuantizedLayer> layers = passes::quantized_layers(quantization);
  std::erase_if(layers, [&](const auto& layer) { return quantization.exempt.contains(layer.weight); });
  if (layers.empty() || loss.error == 0) return loss;
  Calls expected;
  for (size_t i = 0; i < std::min(calls.size(), kTrialCalls); ++i) expected.push_back(exact(calls[i]));
  int trials = 0;
  const auto try_range = [&](size_t first, size_t end) {
    on_progress(fmt::format("finding the layers that lose most, trial {}", ++trials));
    passes::Quantization part = quantization;
    for (size_t i = 0; i < layers.size(); ++i) {
      if (i < first || i >= end) part.exempt.insert(layers[i].weight);
    }
    const Runner trial = runner_of(partly_quantized(floats.model, compiled.model, part));
    std::vector<Tally> own(names.size());
    for (size_t i = 0; i < expected.size(); ++i) add_call(own, trial(calls[i]), expected[i]);
    return mean_square(own);
  };
  const double total = try_range(0, layers.size());

  std::vector<std::string> kept = given.keep_float32;
  for (const auto& [index, square] : LayerSearch::run(layers.size(), total, try_range)) {
    const std::string module = layers[index].readers.front().origin().module;
    loss.layers.push_back({module, layers[index].weight, std::sqrt(square)});
    const bool stands_out = square >= total * std::clamp(2.0 / static_cast<double>(layers.size()), 0.05, 0.5);
    if (stands_out && std::ranges::count(kept, module) == 0) kept.push_back(module);
  }
  if (kept.size() == given.keep_float32.size()) return loss;
  passes::Quantization mended = quantization;
  exempt_modules(mended, kept);
  loss.error_if_kept = std::sqrt(
      mean_square(tally_all(runner_of(partly_quantized(floats.model, compiled.model, mended)), "trying the remedy")));
  if (loss.error_if_kept < 0.9 * loss.error) loss.keep_float32 = kept;  // less is not worth the memory
  return loss;
}

}  // namespace lowbeam::check
