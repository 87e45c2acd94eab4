#include "model/calibration.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/weights/preparation.h"
#include "base/error.h"
#include "ir/loops.h"
#include "ir/quantization.h"
#include "model/given_inputs.h"
#include "passes/quantize/nan_masks.h"
#include "passes/quantize/roles.h"
#include "passes/rewrite.h"

namespace lowbeam {
namespace {

using ir::Array;
using ir::Value;

void add_to(const Tensor& total, const Tensor& term) {
  std::transform(total.data<float>(), total.data<float>() + total.count(), term.data<float>(), total.data<float>(),
                 std::plus());
}

double sampled_mean_square(const Tensor& weight) {
  constexpr int64_t kSamples = 4093;  // a prime, so that the samples do not keep to a few columns
  double total = 0;
  for (int64_t i = 0; i < kSamples; ++i) total += std::pow(weight.at(weight.count() * i / kSamples).to_double(), 2);
  return total / kSamples;
}

/// A model may make infinities and NaNs where nothing reads them, as for padded tokens.
Array finite_part(Array x) { return where(abs(x) < ir::kInfinity, x, 0); }

}  // namespace

Calibration::Calibration(const Model& model, ir::Graph graph, const CompileOptions& options)
    : graph_(std::move(graph)),
      weights_(model.weights),
      options_(options),
      calls_(read_calls(model, options.calibration, options.calibration_calls, "calibration")) {
  const ir::Loops loops(graph_);
  for (const passes::Role& role : passes::find_roles(graph_)) {
    if (!role.takes_groups(ir::kNibbleBlock)) continue;
    std::vector<Value> matmuls = role.matmuls;
    std::erase_if(matmuls, [&](Value matmul) {
      return matmul.input().size(-1) != role.weight.size(role.depth[0]) || !ir::is_matmul(matmul.op()) ||
             loops.home(matmul) != ir::Loops::kOutside;
    });
    if (!matmuls.empty()) layers_.emplace_back(ir::weight_name(role.weight), matmuls);
  }
}

void Calibration::observe(const std::vector<Value>& values, Measure measure, size_t calls,
                          FunctionRef<void(size_t, const Tensor&)> take) const {
  ir::Builder b;
  passes::copy_requirements(graph_, b);
  ir::PerValue<Value> copies(graph_);
  ir::PerValue<bool> is_wanted(graph_);
  ir::PerValue<Value> measures(graph_);
  for (const Value value : values) is_wanted[value] = true;
  for (const Value node : graph_.nodes) {
    b.set_origin_like(node);
    const auto* input = node.as<ir::Input>();  // each call starts from the first state, so nothing is written back
    copies[node] = input != nullptr ? b.input(input->name, input->type) : b.emit(node.op(), copies.of(node.inputs()));
    if (is_wanted[node]) measures[node] = measure(finite_part(Array(b, copies[node]).widened()));
  }
  size_t done = 0;
  cpu::compute_each(std::move(b).finish(measures.of(values)), weights_, std::span(calls_).first(calls),
                    options_.thread_count(), [&](std::span<const Tensor> outputs) {
                      for (size_t i = 0; i < outputs.size(); ++i) take(i, outputs[i]);
                      options_.report(fmt::format("calibrating, call {} of {}", ++done, calls));
                    });
}

std::map<int, passes::ChannelStatistics> Calibration::statistics_of(const std::vector<Value>& activations) const {
  std::map<int, passes::ChannelStatistics> statistics;
  const auto by_channel = [](Array x) {
    ir::Axes others = ir::all_axes(x.rank());
    others.erase(others.begin() + 1);
    return ir::stack({x.min(others).flatten(), x.max(others).flatten(), x.mean(others).flatten()}, 0);
  };
  if (activations.empty()) return statistics;
  observe(activations, by_channel, calls_.size(), [&](size_t index, const Tensor& found) {
    const int64_t channels = found.shape()[1];
    auto& [low, high, mean] = statistics[activations[index].id()];
    low.resize(channels), high.resize(channels), mean.resize(channels);
    const auto* numbers = found.data<float>();
    for (int64_t i = 0; i < channels && std::isfinite(numbers[2 * channels + i]); ++i) {  // an empty batch has no mean
      low[i] = std::min(low[i], numbers[i]);
      high[i] = std::max(high[i], numbers[channels + i]);
      mean[i] += numbers[2 * channels + i] / static_cast<float>(calls_.size());
    }
  });
  const passes::ChannelStatistics& first = statistics.begin()->second;
  if (first.low == first.high) {
    fail(
        "calibration gives the first convolution nothing but zeros or NaNs; use calls like those that the model will "
        "get");
  }
  return statistics;
}

std::map<std::string, double> Calibration::relative_noise() const {
  constexpr size_t kEnoughCalls = 2;
  std::vector<Value> values;
  for (const auto& [weight, matmuls] : layers_) values.insert(values.end(), {matmuls[0].input(), matmuls[0]});
  // The mean is geometric, since a few tokens of a language model are a thousand times as large as the rest.
  const auto log_square = [](Array x) { return log((x * x).mean({-1}) + 1e-20).mean(ir::all_axes(x.rank())); };
  const size_t calls = std::min(calls_.size(), kEnoughCalls);
  std::vector<double> logs(values.size());
  if (!values.empty()) {
    observe(values, log_square, calls, [&](size_t index, const Tensor& mean) {
      logs[index] += mean.at(0).to_double() / static_cast<double>(calls);
    });
  }
  std::map<std::string, double> noise;
  for (size_t i = 0; i < layers_.size(); ++i) {
    const auto depth = static_cast<double>(values[2 * i].size(-1).constant_term());
    noise[layers_[i].first] =
        std::exp(logs[2 * i] - logs[2 * i + 1]) * depth * sampled_mean_square(weights_.at(layers_[i].first));
  }
  return noise;
}

// The moments of a large model do not fit in memory together, so the model runs once for each batch of its layers.
void Calibration::measure_moments_from(size_t first) {
  constexpr int64_t kMaxElements = 1 << 27;
  moments_.clear();
  std::vector<Value> operands;
  int64_t elements = 0;
  for (size_t layer = first; layer < layers_.size() && elements < kMaxElements; ++layer) {
    for (const Value matmul : layers_[layer].second) {
      const Value operand = matmul.input();
      const int64_t depth = operand.size(-1).constant_term();
      if (moments_.contains(operand.id())) continue;
      moments_[operand.id()] = Tensor::filled({DType::kF32, 0}, {depth, depth}).copy();
      operands.push_back(operand);
      elements += depth * depth;
    }
  }
  const auto products = [](Array x) {
    const Array rows = x.merge(0, x.rank() - 1);
    return matmul(rows.transpose(), rows);
  };
  observe(operands, products, calls_.size(),
          [&](size_t index, const Tensor& sum) { add_to(moments_.at(operands[index].id()), sum); });
}

std::optional<Tensor> Calibration::moments_for(const std::string& weight) {
  const auto layer = std::ranges::find(layers_, weight, [](const auto& entry) { return entry.first; });
  if (layer == layers_.end()) return std::nullopt;
  const std::vector<Value>& matmuls = layer->second;
  if (!std::ranges::all_of(matmuls, [&](Value matmul) { return moments_.contains(matmul.input().id()); })) {
    measure_moments_from(layer - layers_.begin());
  }
  Tensor total = moments_.at(matmuls[0].input().id()).copy();
  for (const Value matmul : std::span(matmuls).subspan(1)) add_to(total, moments_.at(matmul.input().id()));
  if (!passes::is_finite(total)) {
    fail("calibration gives the layer {} inputs whose squares overflow; use calls like those that the model will get",
         layer->second[0].origin().str());
  }
  return total;
}

}  // namespace lowbeam
