#include "writers/onnx/qonnx.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/definitions.h"
#include "ir/quantization.h"

namespace lowbeam::onnx {
namespace {

using ir::Value;

/// A narrow range lacks the lowest signed integer, or the highest unsigned one.
struct IntegerRange {
  int bits;
  bool is_signed;
  bool is_narrow;

  double min() const { return is_signed ? -std::ldexp(1, bits - 1) + (is_narrow ? 1 : 0) : 0; }
  double max() const { return is_signed ? std::ldexp(1, bits - 1) - 1 : std::ldexp(1, bits) - (is_narrow ? 2 : 1); }

  /// Limits are compared as the float32 that a model holds them in.
  bool equals(const ir::FakeQuantize& op) const {
    return static_cast<float>(min()) == static_cast<float>(op.min) &&
           static_cast<float>(max()) == static_cast<float>(op.max);
  }

  /// The least that holds the quantizer's range. QONNX takes one signed bit for a sign, so that is never chosen.
  static IntegerRange around(const ir::FakeQuantize& op) {
    IntegerRange range{op.min < 0 ? 2 : 1, op.min < 0, false};
    while (!range.equals(op) && (range.min() > op.min || range.max() < op.max)) ++range.bits;
    const IntegerRange narrow{range.bits, range.is_signed, true};
    return !range.equals(op) && narrow.equals(op) ? narrow : range;
  }
};

}  // namespace

bool has_quant_node(Value node) {
  const ir::FakeQuantize& op = *node.as<ir::FakeQuantize>();
  return node.dtype() == DType::kF32 && (op.rounding == ir::Rounding::kSign || IntegerRange::around(op).equals(op));
}

Value widen_quantizer_range(passes::Rewriter& b, Value node) {
  const auto* op = node.as<ir::FakeQuantize>();
  if (op == nullptr || op->rounding != ir::Rounding::kNearest || IntegerRange::around(*op).equals(*op)) return {};
  const IntegerRange range = IntegerRange::around(*op);
  const ir::Arrays in = arrays_of(b, node.inputs());
  const ir::Array x = clamp(in[0], (op->min - in[2]) * in[1], (op->max - in[2]) * in[1]);
  return b.emit(ir::FakeQuantize{range.min(), range.max()}, {x, in[1], in[2]});
}

// Quantizing what has just been dequantized changes nothing, so stored integers become floats with a quantizer.
Value as_fake_quantizer(passes::Rewriter& b, Value node) {
  const auto* op = node.as<ir::Dequantize>();
  if (op == nullptr || op->dtype != DType::kF32 || !ir::has_broadcast_scales(node)) return {};
  const Value integers = node.input();
  const auto* quantize = integers.as<ir::Quantize>();
  const bool is_pair = quantize != nullptr && integers.input(1) == node.input(1) && integers.input(2) == node.input(2);
  const Value x = is_pair ? b.cast(integers.input(), op->dtype) : ir::expand(b, node);
  const ir::FakeQuantize both{static_cast<double>(is_pair ? quantize->min : op->min),
                              static_cast<double>(is_pair ? quantize->max : op->max)};
  return b.emit(both, {x, b.cast(node.input(1), op->dtype), b.cast(node.input(2), op->dtype)});
}

void separate_repeated_operands(Graph& graph) {
  for (Node& node : std::exchange(graph.nodes, {})) {
    graph.origin = node.origin;
    for (auto input = node.inputs.begin(); input != node.inputs.end(); ++input) {
      if (std::find(node.inputs.begin(), input, *input) != input)
        *input = graph.node_with(1, "Identity", {*input}, {}).front();
    }
    graph.nodes.push_back(std::move(node));
  }
}

Id add_quant_node(Graph& graph, const ir::FakeQuantize& op, Id x, Id scale, FunctionRef<Id()> zero) {
  constexpr std::array kModes = {"ROUND", "FLOOR", "CEIL", "DOWN"};
  Id result{};
  if (op.rounding == ir::Rounding::kSign) {
    result = graph.node_with(1, "BipolarQuant", {x, scale}, {}).front();
  } else {
    const IntegerRange range = IntegerRange::around(op);
    const Id bits = graph.constant(Tensor::filled({DType::kF32, range.bits}, {}));
    const std::vector<Attribute> attributes = {{"signed", range.is_signed ? 1 : 0},
                                               {"narrow", range.is_narrow ? 1 : 0},
                                               {"rounding_mode", kModes.at(static_cast<size_t>(op.rounding))}};
    result = graph.node_with(1, "Quant", {x, scale, zero(), bits}, attributes).front();
  }
  graph.nodes.back().domain = "qonnx.custom_op.general";
  return result;
}

}  // namespace lowbeam::onnx
