#include "ir/quantization.h"

#include "ir/high_level.h"

#include "base/nibbles.h"

namespace lowbeam::ir {
namespace {

/// Returns the scale and zero point of min-max quantization to uint8. The range covers 0 and the elements along `axes`.
Arrays choose_qparams(Array x, const Axes& axes) {
  const Array low = minimum(x.min(axes), 0);
  const Array scale = maximum((maximum(x.max(axes), 0) - low) / 255, kMinScale);
  return {scale, round(-low / scale).cast(DType::kU8)};
}

}  // namespace

Array round_trip(Array x, const Quantize& op, Array scale, Array zero, DType dtype) {
  Builder& b = x.builder();
  return {b, b.emit(Dequantize{op.min, op.max, dtype}, {b.emit(op, {x, scale, zero}), scale, zero})};
}

Array fake_quantize_uint8(Array x, const Axes& axes) {
  const Arrays qparams = choose_qparams(x.widened(), axes);
  return round_trip(x.widened(), {0, 255, DType::kU8, /*by_reciprocal=*/true}, qparams[0], qparams[1], x.dtype());
}

Array fake_quantize_if_finite(Array x, const Axes& axes) {
  const Array scale = choose_qparams(x.widened(), axes)[0];
  return where(scale < kInfinity, fake_quantize_uint8(x, axes), x);
}

bool is_fake_quantize_if_finite(Value node) {
  if (!node.is<Select>() || !node.input(0).is<Broadcast>() || !node.input(1).is<Dequantize>()) return false;
  return sym::product(trailing(node.input(0).input().shape(), node.rank() - 1)) == 1;
}

bool has_broadcast_scales(Value node) {
  return std::ranges::all_of(all_axes(node.rank()), [&](int axis) {
    const Expr blocks = block_count(node.inputs(), axis);
    return blocks == 1 || blocks == node.size(axis);
  });
}

Value weight_beneath(Value value) {
  while (is_view(value.op())) value = value.input();
  return value.is<Weight>() ? value : Value();
}

bool reads_nibbles(Value node) {
  const auto* op = node.as<Dequantize>();
  return op != nullptr && fits_nibbles(node.input().dtype(), op->min, op->max) && weight_beneath(node.input());
}

bool has_nibble_groups(Value operand) {
  const int depth = operand.rank() - 2;
  const Dequantize& op = *operand.as<Dequantize>();
  const bool has_five_bits =
      operand.input().dtype() == DType::kU8 && op.min >= 0 && op.max < 32 && weight_beneath(operand.input());
  return (reads_nibbles(operand) || has_five_bits) && operand.input(2).dtype() == operand.input(0).dtype() &&
         sym::mod(operand.size(depth), block_count(operand.inputs(), depth) * kNibbleBlock) == 0;
}

std::set<std::string> nibble_weights(const Graph& graph) {
  std::set<std::string> names;
  for (const Value node : graph.nodes) {
    if (reads_nibbles(node)) names.insert(weight_name(weight_beneath(node.input())));
  }
  return names;
}

Array define(const FakeQuantize& op, const Arrays& in) {
  constexpr std::array kRoundings = {UnaryKind::kRound, UnaryKind::kFloor, UnaryKind::kCeil, UnaryKind::kTrunc};
  if (op.rounding == Rounding::kSign) return where(in[0] >= 0, in[1], -in[1]);
  const Array clamped = clamp(in[0] / in[1] + in[2], op.min, op.max);
  return (clamped.unary(kRoundings.at(static_cast<size_t>(op.rounding))) - in[2]) * in[1];
}

}  // namespace lowbeam::ir
