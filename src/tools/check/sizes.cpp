#include "tools/check/sizes.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "ir/requirements.h"
#include "model/costs.h"

namespace lowbeam::check {
namespace {

using Sizes = std::vector<int64_t>;

/// The elements of each row, moved along by some places.
Tensor rolled(const Tensor& tensor, int64_t places) {
  const int last = tensor.rank() - 1;
  const int64_t length = tensor.shape()[last];
  places %= length;
  Tensor result = Tensor::uninitialized(tensor.dtype(), tensor.shape());
  result.sliced(last, places, length - places).copy_from(tensor.sliced(last, 0, length - places));
  result.sliced(last, 0, places).copy_from(tensor.sliced(last, length - places, places));
  return result;
}

/// Repeats of float rows are rolled, since equal rows would hide a fault that mixes them up.
Tensor tiled(Tensor tensor, const Extents& shape) {
  if (tensor.count() == 0) return Tensor::filled({tensor.dtype(), 0}, shape).dense();
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    Extents grown = tensor.shape();
    const int64_t period = std::exchange(grown[axis], shape[axis]);
    const Tensor result = Tensor::uninitialized(tensor.dtype(), grown);
    for (int64_t start = 0; start < shape[axis]; start += period) {
      const int64_t length = std::min(period, shape[axis] - start);
      const Tensor part = tensor.sliced(axis, 0, length);
      const bool rolls = is_float(part.dtype()) && axis + 1 < part.rank() && part.count() > 0;
      result.sliced(axis, start, length).copy_from(rolls ? rolled(part, start / period) : part);
    }
    tensor = result;
  }
  return tensor;
}

class Chooser {
 public:
  Chooser(const ir::Graph& graph, const sym::Bindings& example, Budget budget)
      : graph_(graph),
        symbols_(ir::symbols_of(graph)),
        requirements_(ir::requirements_on_inputs(graph)),
        costs_(Costs::of(graph)),
        budget_(budget) {
    for (const sym::Atom* symbol : symbols_) example_.push_back(example.find(*symbol).value());
    chosen_.push_back(example_);
  }

  std::vector<sym::Bindings> run() && {
    /// Below, beside and above the widths of vectors and tiles.
    constexpr std::array kOdd = {3, 7, 17, 5, 33};
    Sizes least = example_;
    for (size_t i = 0; i < symbols_.size(); ++i) {
      add(moved(example_, i, 1, +1));
      least = moved(least, i, 1, +1).value_or(least);
    }
    add(least);
    for (size_t round = 0; round < kOdd.size(); ++round) {
      Sizes odd = least;
      for (size_t i = 0; i < symbols_.size(); ++i) {
        const std::optional<Sizes> next = moved(odd, i, kOdd[(round + i) % kOdd.size()], +1);
        if (next && fits(*next)) odd = *next;
      }
      add(odd);
    }
    for (size_t i = 0; i < symbols_.size(); ++i) add(largest(least, i));

    std::ranges::stable_sort(chosen_, {},
                             [&](const Sizes& sizes) { return std::pair(cost(costs_.flops, sizes), bytes(sizes)); });
    std::vector<sym::Bindings> all;
    all.reserve(chosen_.size());
    for (const Sizes& sizes : chosen_) all.push_back(bound(sizes));
    return all;
  }

 private:
  sym::Bindings bound(const Sizes& sizes) const {
    sym::Bindings bindings;
    for (size_t i = 0; i < sizes.size(); ++i) bindings.bind(*symbols_[i], sizes[i]);
    return bindings;
  }

  int64_t cost(sym::Expr formula, const Sizes& sizes) const { return estimate(formula, bound(sizes), graph_); }

  int64_t bytes(const Sizes& sizes) const {
    sym::Expr inputs = 0;
    for (const ir::Value input : graph_.inputs) inputs = inputs + input.type().size_in_bytes();
    int64_t peak = 0;
    for (const sym::Expr formula : costs_.peak_bytes) peak = std::max(peak, cost(formula + inputs, sizes));
    return peak;
  }

  /// PyTorch, and the copies that are compared, take several times what the engine does.
  bool fits(const Sizes& sizes) const {
    return bytes(sizes) <= budget_.bytes / 8 && cost(costs_.flops, sizes) <= budget_.flops;
  }

  bool is_allowed(const Sizes& sizes) const {
    const sym::Bindings bindings = bound(sizes);
    try {
      return std::ranges::equal(symbols_, sizes,
                                [](const sym::Atom* symbol, int64_t size) { return symbol->range.contains(size); }) &&
             std::ranges::all_of(requirements_,
                                 [&](const ir::Requirement& r) { return bindings.evaluate(r.condition) != 0; });
    } catch (const Error&) {
      return false;  // a division by zero
    }
  }

  /// With one size at the nearest allowed value in this direction. One other size may move to make room for it.
  std::optional<Sizes> moved(Sizes sizes, size_t index, int64_t wanted, int direction) const {
    constexpr int64_t kReach = 256;
    const sym::Range range = symbols_[index]->range;
    wanted = std::clamp(wanted, range.min, range.max);
    for (int64_t step = 0; step < kReach && (sizes[index] = wanted + direction * step) >= 1; ++step) {
      if (is_allowed(sizes)) return sizes;
      for (size_t other = 0; step == 0 && other < sizes.size(); ++other) {
        Sizes room = sizes;
        for (room[other] = 1; other != index && room[other] <= kReach; ++room[other]) {
          if (is_allowed(room)) return room;
        }
      }
    }
    return std::nullopt;
  }

  /// A range without an end counts as ending well beyond the example.
  std::optional<Sizes> largest(const Sizes& least, size_t index) const {
    const int64_t end = symbols_[index]->range.max;
    int64_t too_large = (end == sym::kUnbounded ? std::max<int64_t>(4 * example_[index], 128) + 1 : end) + 1;
    std::optional<Sizes> best;
    for (int64_t enough = least[index], wanted = too_large - 1; wanted > enough;
         wanted = enough + (too_large - enough) / 2) {
      const std::optional<Sizes> sizes = moved(least, index, wanted, -1);
      if (sizes && fits(*sizes)) {
        best = sizes;
        enough = wanted;
      } else {
        too_large = wanted;
      }
    }
    return best;
  }

  void add(const std::optional<Sizes>& sizes) {
    if (sizes && std::ranges::count(chosen_, *sizes) == 0) chosen_.push_back(*sizes);
  }

  const ir::Graph& graph_;
  std::vector<const sym::Atom*> symbols_;
  std::vector<ir::Requirement> requirements_;
  Costs costs_;
  Budget budget_;
  Sizes example_;
  std::vector<Sizes> chosen_;
};

}  // namespace

std::vector<sym::Bindings> choose_sizes(const ir::Graph& graph, const sym::Bindings& example, Budget budget) {
  return Chooser(graph, example, budget).run();
}

std::string describe(const ir::Graph& graph, const sym::Bindings& sizes) {
  const std::vector<const sym::Atom*> symbols = ir::symbols_of(graph);
  if (symbols.empty()) return "the example's sizes";
  return join(symbols, [&](const sym::Atom* symbol) { return sizes.describe(symbol->expr()); });
}

std::vector<Tensor> resized(const ir::Graph& graph, std::span<const Tensor> examples, const sym::Bindings& sizes) {
  std::vector<Tensor> inputs;
  inputs.reserve(graph.inputs.size());
  for (const ir::Value input : graph.inputs) {
    const Tensor example =
        examples.empty() ? Tensor::uninitialized(input.dtype(), {0}) : examples[inputs.size()].copy();
    inputs.push_back(tiled(example, sizes.evaluate(input.shape())));
  }
  return inputs;
}

}  // namespace lowbeam::check
