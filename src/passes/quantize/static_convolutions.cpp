#include "passes/quantize/static_convolutions.h"

#include <algorithm>
#include <cmath>

#include "ir/loops.h"
#include "ir/quantization.h"
#include "passes/match.h"
#include "passes/quantize/nan_masks.h"
#include "passes/rewrite.h"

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

// convolution(x, w, b) * s -> convolution(x, w * s, b * s), and convolution(x, w, b) + t -> convolution(x, w, b + t)
Value fold_channels(Rewriter& b, Value node) {
  if ((!node.is(BinaryKind::kMul) && !node.is(BinaryKind::kAdd)) || node.dtype() != DType::kF32) return {};
  const Value convolution = node.input();
  if (!convolution.is<ir::Convolution>() || !b.is_sole_use(convolution) || !weight_of_filters(convolution)) return {};
  const Value operand = unbroadcast(node.input(1));
  if (sym::product(operand.shape()) != operand.size(1) || !is_parameter(operand)) return {};
  const Array vector = Array(b, operand).flatten().broadcast({node.size(1)});
  ir::Arrays operands = arrays_of(b, convolution.inputs());
  if (node.is(BinaryKind::kMul)) {
    operands[1] = operands[1] * vector.with_trailing_axes(node.rank() - 1);
    if (operands.size() > 2) operands[2] = operands[2] * vector;
  } else {
    operands = {operands[0], operands[1], operands.size() > 2 ? operands[2] + vector : vector};
  }
  return b.emit_from(convolution, values_of(operands));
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

  explicit Network(const ir::Graph& graph) : contains(graph) {
    const ir::Loops loops(graph);
    const auto is_inside = [&](Value input) -> bool { return contains[input]; };
    const auto is_allowed = [&](Value input) {
      return contains[input] || input.is<ir::Broadcast>() || input.is<ir::Constant>();
    };
    for (const Value node : graph.nodes) {
      if (loops.home(node) != ir::Loops::kOutside || compute_type(node.dtype()) != DType::kF32) continue;
      if (const auto* convolution = node.as<ir::Convolution>()) {
        // The scale of a single pixel, as in squeeze-and-excite, is as cheap to find in each call.
        contains[node] = weight_of_filters(node) && sym::product(ir::trailing(node.shape(), node.rank() - 2)) != 1 &&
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

Array fake_quantize(Array x, const Range& range) {
  const float scale = std::max((range.high - range.low) / 255, ir::kMinScale);
  const auto single = [&](Scalar value) { return x.sibling(x.builder().constant(value, ir::Shape(x.rank(), 1))); };
  const Array rounded =
      round_trip(x.widened(), {0, 255, DType::kU8, /*by_reciprocal=*/true}, single({DType::kF32, scale}),
                 single({DType::kU8, std::lround(-range.low / scale)}), x.dtype());
  return with_nans(is_nan(x), rounded);
}

}  // namespace

ir::Graph fold_into_convolutions(const ir::Graph& graph) { return rewrite(graph, {{fold_channels}}); }

std::vector<Value> static_convolutions(const ir::Graph& graph) { return Network(graph).convolutions; }

std::string filters_name(Value convolution) { return ir::weight_name(weight_of_filters(convolution)); }

std::vector<Value> static_activations(const Quantization& quantization) {
  const Network network(quantization.graph);
  const ir::PerValue<Value> sources = choose_activations(quantization, network, network.convolutions);
  std::vector<Value> activations = quantization.graph.nodes;
  std::erase_if(activations, [&](Value node) { return sources[node] != node; });
  return activations;
}

ir::Graph quantize_statically(const Quantization& quantization, const ir::Weights& weights) {
  const ir::Graph& graph = quantization.graph;
  const Network network(graph);
  std::vector<Value> convolutions = network.convolutions;
  std::erase_if(convolutions, [&](Value node) { return quantization.exempt.contains(filters_name(node)); });
  const ir::PerValue<Value> sources = choose_activations(quantization, network, convolutions);

  ir::Builder b;
  copy_requirements(graph, b);
  ir::PerValue<Value> exact(graph);
  ir::PerValue<Value> rounded(graph);
  for (const Value node : graph.nodes) {
    b.set_origin_like(node);
    std::vector<Value> operands = exact.of(node.inputs());
    if (std::ranges::binary_search(convolutions, node.id(), {}, &Value::id)) {
      operands[0] = rounded[node.input()];
      const Array filters = Array(b, operands[1]).widened();
      operands[1] = fake_quantize_int8_weight(filters, ir::axes_between(1, node.rank()), node.dtype());
    } else if (!node.is<ir::Convolution>() && network.contains[node]) {
      for (size_t i = 0; i < operands.size(); ++i) {
        if (rounded[node.input(i)] && network.contains[node.input(i)]) operands[i] = rounded[node.input(i)];
      }
    }
    exact[node] = b.emit(node.op(), operands);
    if (sources[node]) rounded[node] = fake_quantize({b, exact[node]}, quantization.ranges.at(sources[node].id()));
  }
  return defer_nans(std::move(b).finish(exact.of(graph.outputs)), weights);
}

}  // namespace lowbeam::passes
