#include "passes/quantize/static_convolutions.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "ir/iteration.h"
#include "ir/loops.h"
#include "ir/quantization.h"
#include "passes/match.h"
#include "passes/quantize/nan_masks.h"
#include "passes/simplify/simplify.h"

namespace lowbeam::passes {
namespace {

using ir::Array;

/// Whether weights and constants determine the value, in a few steps.
bool is_parameter(Value value, int steps = 10) {
  if (value.is<ir::Weight>() || value.is<ir::Constant>()) return true;
  return steps > 0 && (ir::is_elementwise(value.op()) || ir::is_view(value.op())) &&
         std::ranges::all_of(value.inputs(), [&](Value input) { return is_parameter(input, steps - 1); });
}

Value weight_of_filters(Value convolution) {
  Value filters = convolution.input(1);
  while (filters.is(BinaryKind::kMul) && is_parameter(filters.input(1))) filters = filters.input();
  return ir::weight_beneath(filters);
}

Value matmul_as_convolution(Rewriter& b, Value node) {
  if ((!node.is<ir::MatMul>() && !node.is<ir::Linear>()) || node.rank() != 2 || !ir::weight_beneath(node.input(1)))
    return {};
  if (node.dtype() != DType::kF32 || node.input().dtype() != DType::kF32) return {};
  ir::Arrays operands = arrays_of(b, node.inputs());
  operands[0] = operands[0].with_trailing_axes(2);
  operands[1] = operands[1].transpose().with_trailing_axes(2);
  return b.reshape(b.emit(ir::Convolution{{{1, 1}, {1, 1}, {0, 0}, {0, 0}}}, values_of(operands)), node.shape());
}

// f(reshape(pixel), parameter) -> reshape(f(pixel, parameter)), so that the reshapes between two such layers cancel.
Value stay_a_pixel(Rewriter& b, Value node) {
  if (!node.is<ir::Binary>() || !node.input().is<ir::Reshape>() || !is_parameter(node.input(1))) return {};
  const Value pixel = node.input().input();
  if (node.rank() != 2 || pixel.shape() != ir::joined(node.shape(), {1, 1})) return {};
  const Array parameter = Array(b, unbroadcast(node.input(1))).with_trailing_axes(2);
  return b.reshape(b.emit(node.op(), {pixel, parameter.broadcast(pixel.shape())}), node.shape());
}

bool is_max_pool(Value node) { return node.is<ir::Pool>() && node.as<ir::Pool>()->kind == ReduceKind::kMax; }

/// Whether a runtime would fuse the node with the layer before it.
bool is_clamp(Value node) {
  return (node.is(BinaryKind::kMax) || node.is(BinaryKind::kMin)) && node.input(1).is<ir::Constant>();
}

/// The convolutions, and the activations between them.
struct Network {
  std::vector<Value> convolutions;
  /// Whether a value comes from convolutions alone. Any other may be a transformer's residual stream, whose outliers
  /// would ruin its other readers if those got it in 8 bits.
  ir::PerValue<bool> contains;

  explicit Network(const Quantization& quantization) : contains(quantization.graph) {
    const ir::Graph& graph = quantization.graph;
    const ir::Loops loops(graph);
    const auto is_inside = [&](Value input) -> bool { return contains[input]; };
    const auto is_allowed = [&](Value input) {
      return contains[input] || input.is<ir::Broadcast>() || input.is<ir::Constant>();
    };
    for (const Value node : graph.nodes) {
      if (loops.home(node) != ir::Loops::kOutside || compute_type(node.dtype()) != DType::kF32) continue;
      if (const auto* convolution = node.as<ir::Convolution>()) {
        // The scale of a single pixel, as in squeeze-and-excite, is as cheap to find in each call.
        contains[node] =
            weight_of_filters(node) && node.input(1).size(1) != 0 && node.size(1) != 0 &&
            node.input().size(1).is_constant() &&
            (quantization.avoids_floats || sym::product(ir::trailing(node.shape(), node.rank() - 2)) != 1) &&
            (convolution->groups == 1 || contains[node.input()]);
        if (contains[node]) convolutions.push_back(node);
      } else if (ir::is_elementwise(node.op()) || node.is<ir::Gelu>() || node.is<ir::Pool>() || node.is<ir::Concat>() ||
                 node.is<ir::Slice>()) {
        contains[node] =
            std::ranges::any_of(node.inputs(), is_inside) && std::ranges::all_of(node.inputs(), is_allowed);
      }
    }
  }
};

/// For each activation that is quantized, the one whose range it has. A max pool shares that of its operand.
ir::PerValue<Value> choose_activations(const Quantization& quantization, const Network& network,
                                       const std::vector<Value>& convolutions) {
  const ir::Graph& graph = quantization.graph;
  ir::PerValue<Value> sources(graph);
  const auto choose = [&](Value activation) {
    Value source = activation;
    while (is_max_pool(source) && network.contains[source]) source = source.input();
    for (; activation != source; activation = activation.input()) sources[activation] = source;
    sources[source] = source;
  };
  for (const Value convolution : convolutions) choose(convolution.input());
  if (!quantization.is_for_onnx) return sources;
  ir::PerValue<bool> is_result(graph);
  for (const Value convolution : convolutions) is_result[convolution] = true;
  for (const Value node : graph.nodes) {
    if (is_clamp(node)) is_result[node] = is_result[node.input()];
    for (const Value input : node.inputs()) {
      if (is_result[input] && !is_clamp(node)) choose(input);
    }
  }
  return sources;
}

/// One scale serves a whole activation, though its channels may differ fiftyfold. So each channel is first divided by
/// the square root of its size, and the filters that read it are multiplied by that, as in SmoothQuant.
std::vector<float> smoothing_factors(const ChannelStatistics& seen) {
  /// A channel that was quiet in calibration keeps some room.
  constexpr float kLeastShare = 0.02F;
  std::vector<float> factors(seen.high.size());
  std::ranges::transform(seen.high, seen.low, factors.begin(),
                         [](float high, float low) { return std::max(high, -low); });
  const float largest = std::max(std::ranges::max(factors), ir::kMinScale);
  for (float& factor : factors) factor = std::sqrt(std::max(factor / largest, kLeastShare));
  return factors;
}

Array fake_quantize(Array x, float low, float high) {
  const float scale = std::max((high - low) / 255, ir::kMinScale);
  const auto single = [&](Scalar value) { return x.sibling(x.builder().constant(value, ir::Shape(x.rank(), 1))); };
  return round_trip(x.widened(), {0, 255, DType::kU8, /*by_reciprocal=*/true}, single({DType::kF32, scale}),
                    single({DType::kU8, std::lround(-low / scale)}), x.dtype());
}

class StaticQuantizer {
 public:
  StaticQuantizer(const Quantization& quantization, ir::Weights weights)
      : quantization_(quantization),
        graph_(quantization.graph),
        network_(quantization),
        convolutions_(network_.convolutions),
        weights_(std::move(weights)),
        exact_(graph_),
        rounded_(graph_),
        is_number_(graph_) {
    std::erase_if(convolutions_, [&](Value node) { return quantization.exempt.contains(filters_name(node)); });
  }

  QuantizedGraph run() && {
    const ir::PerValue<Value> sources = choose_activations(quantization_, network_, convolutions_);
    ir::PerValue<bool> is_pooled(graph_);
    for (const Value node : graph_.nodes) {
      if (sources[node] && sources[node] != node) is_pooled[node] = is_pooled[sources[node]] = true;
    }
    copy_requirements(graph_, b_);
    for (const Value node : graph_.nodes) {
      b_.set_origin_like(node);
      const bool is_quantized = std::ranges::binary_search(convolutions_, node.id(), {}, &Value::id);
      exact_[node] = is_quantized ? quantized_convolution(node) : b_.emit(node.op(), operands_of(node));
      const auto is_number = [&](Value input) -> bool { return is_number_[input]; };
      is_number_[node] = is_quantized || std::isfinite(node.number().value_or(ir::kNan)) ||
                         (makes_no_nan(node) && std::ranges::all_of(node.inputs(), is_number));
      // A multiplication would keep a pool, or a runtime's convolution, from passing its bytes on.
      const bool smooths = !quantization_.is_for_onnx && !is_pooled[node] && node.dtype() == DType::kF32;
      if (sources[node]) rounded_[node] = round(node, quantization_.statistics.at(sources[node].id()), smooths);
    }
    return {defer_nans(std::move(b_).finish(exact_.of(graph_.outputs)), weights_), {}, std::move(measured_)};
  }

 private:
  /// The activation is about `values * factors`.
  struct Rounded {
    Value values;
    std::optional<Array> factors{};
  };

  Array measured(std::string_view part, const std::vector<float>& numbers) {
    const Tensor tensor = Tensor::uninitialized(DType::kF32, {std::ssize(numbers)});
    std::ranges::copy(numbers, tensor.data<float>());
    const std::string name = unused_name("calibration", fmt::format("{}_{}", part, measured_.size()), weights_);
    return {b_, b_.weight(name, ir::type_of(weights_[name] = measured_[name] = tensor))};
  }

  Rounded round(Value node, const ChannelStatistics& seen, bool smooths) {
    const std::vector<float> factors = smooths ? smoothing_factors(seen) : std::vector(seen.low.size(), 1.0F);
    float low = 0;
    float high = 0;
    for (size_t i = 0; i < factors.size(); ++i) {
      low = std::min(low, seen.low[i] / factors[i]);
      high = std::max(high, seen.high[i] / factors[i]);
    }
    const Array x(b_, exact_[node]);
    if (quantization_.avoids_floats) {
      if (!is_number_[node]) {
        b_.require(sym::equal(b_.data_size(any(is_nan(x)).cast(DType::kI64), {0, 1}), 0), "a quantizer got a NaN");
      }
      return {fake_quantize(x, low, high)};
    }
    const auto masked = [&](Array values) { return with_nans(is_nan(values), fake_quantize(values, low, high)); };
    if (!smooths) return {masked(x)};
    const Array divisors = measured("smoothing", factors);
    return {masked(x * (1 / divisors).with_trailing_axes(node.rank() - 2)), divisors};
  }

  /// Whether the node gives no NaN unless an operand holds one, for operands as small as dequantized values are.
  static bool makes_no_nan(Value node) {
    const bool scales = node.is(BinaryKind::kDiv) && node.input(1).number().value_or(0) != 0;
    return scales || node.is(BinaryKind::kAdd) || node.is(BinaryKind::kMul) || is_clamp(node) ||
           ir::is_view(node.op()) || node.is<ir::Pool>() || node.is<ir::Reduce>() || node.is<ir::Concat>();
  }

  /// Residual additions, pools and concats read an activation's bytes, so that its floats need not be stored. Anything
  /// else could magnify the rounding without limit, as a logarithm does.
  std::vector<Value> operands_of(Value node) {
    std::vector<Value> operands = exact_.of(node.inputs());
    const auto is_inside = [&](Value input) -> bool { return network_.contains[input]; };
    const bool takes_bytes = node.is(BinaryKind::kAdd) || node.is<ir::Pool>() || node.is<ir::Concat>();
    if (!takes_bytes || !is_inside(node) || !std::ranges::all_of(node.inputs(), is_inside) || quantization_.keeps(node))
      return operands;
    for (size_t i = 0; i < operands.size(); ++i) {
      const auto& [values, factors] = rounded_[node.input(i)];
      if (!values) continue;
      operands[i] = factors ? (Array(b_, values) * factors->with_trailing_axes(node.rank() - 2)).value() : values;
    }
    return operands;
  }

  Value quantized_convolution(Value node) {
    const auto& [input, factors] = rounded_[node.input()];
    const ir::Axes depth = ir::axes_between(1, node.rank());
    const int groups = node.as<ir::Convolution>()->groups;
    const auto for_each_filter = [&](Array channels) {
      const ir::Shape shape = {groups, sym::floor_div(node.size(1), groups), node.input(1).size(1)};
      return channels.reshape(ir::with_size(shape, 1, 1))
          .broadcast(shape)
          .merge(0, 2)
          .with_trailing_axes(node.rank() - 2);
    };
    Array filters = Array(b_, exact_[node.input(1)]).widened();
    Array mean = measured("mean", quantization_.statistics.at(node.input().id()).mean);
    if (factors) filters = filters * for_each_filter(*factors), mean = mean / *factors;
    const Value rounded = fake_quantize_int8_weight(filters, depth, node.dtype());

    // After a ReLU the inputs have a large mean, so the filters' errors shift each result. The bias takes that back.
    const Array errors = filters - Array(b_, rounded.input(0)).cast(DType::kF32) * Array(b_, rounded.input(1));
    Array bias = (errors * for_each_filter(mean)).sum(depth).flatten();
    if (node.inputs().size() > 2) bias = bias + Array(b_, exact_[node.input(2)]).widened();
    return b_.emit(node.op(), {input, rounded, bias.cast(node.dtype())});
  }

  const Quantization& quantization_;
  const ir::Graph& graph_;
  Network network_;
  std::vector<Value> convolutions_;
  ir::Weights weights_;
  ir::Weights measured_;
  ir::Builder b_;
  ir::PerValue<Value> exact_;
  ir::PerValue<Rounded> rounded_;
  /// Whether a value cannot be NaN.
  ir::PerValue<bool> is_number_;
};

}  // namespace

// convolution(x, w, b) * s -> convolution(x, w * s, b * s), and convolution(x, w, b) + t -> convolution(x, w, b + t)
Value fold_into_convolution(Rewriter& b, Value node) {
  if ((!node.is(BinaryKind::kMul) && !node.is(BinaryKind::kAdd)) || node.dtype() != DType::kF32) return {};
  const Value convolution = node.input();
  const auto* transposed = convolution.as<ir::ConvTranspose>();
  const bool has_filters =
      transposed != nullptr ? transposed->convolution.groups == 1 : convolution.is<ir::Convolution>();
  if (!has_filters || !b.is_sole_use(convolution) || !weight_of_filters(convolution)) return {};
  const Value operand = unbroadcast(node.input(1));
  if (sym::product(operand.shape()) != operand.size(1) || !is_parameter(operand)) return {};
  const Array vector = Array(b, operand).flatten().broadcast({node.size(1)});
  ir::Arrays operands = arrays_of(b, convolution.inputs());
  if (node.is(BinaryKind::kMul)) {
    operands[1] = operands[1] * vector.with_trailing_axes(node.rank() - (transposed != nullptr ? 2 : 1));
    if (operands.size() > 2) operands[2] = operands[2] * vector;
  } else {
    operands = {operands[0], operands[1], operands.size() > 2 ? operands[2] + vector : vector};
  }
  return b.emit_from(convolution, values_of(operands));
}

ir::Graph fold_into_convolutions(const ir::Graph& graph) { return rewrite(graph, {{fold_into_convolution}}); }

ir::Graph matmuls_as_convolutions(const ir::Graph& graph) {
  return simplify(rewrite(graph, {{matmul_as_convolution, stay_a_pixel}}));
}

std::vector<Value> static_convolutions(const Quantization& quantization) { return Network(quantization).convolutions; }

std::string filters_name(Value convolution) { return ir::weight_name(weight_of_filters(convolution)); }

std::vector<Value> static_activations(const Quantization& quantization) {
  const Network network(quantization);
  const ir::PerValue<Value> sources = choose_activations(quantization, network, network.convolutions);
  std::vector<Value> activations = quantization.graph.nodes;
  std::erase_if(activations, [&](Value node) { return !sources[node]; });
  return activations;
}

QuantizedGraph quantize_statically(const Quantization& quantization, const ir::Weights& weights) {
  return StaticQuantizer(quantization, weights).run();
}

}  // namespace lowbeam::passes
