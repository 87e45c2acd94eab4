// Making `Quantize` and `Dequantize` nodes, and questions about them.
#pragma once

#include <limits>
#include <set>
#include <span>
#include <string>

#include "ir/array.h"

namespace lowbeam::ir {

/// The scale of a row of zeros. Its reciprocal is finite.
inline constexpr float kLeastScale = std::numeric_limits<float>::min();

/// A scale and a uint8 zero, such that the levels from 0 to `max` span 0 and the elements along `axes`.
Arrays spanning_levels(Array x, const Axes& axes, int max, DType scale_dtype);

/// `x` quantized, and then dequantized to `dtype`.
Array round_trip(Array x, const Quantize& op, Array scale, Array zero, DType dtype);

/// A round trip through 256 levels that span the elements along `axes`.
Array rounded_to_bytes(Array x, const Axes& axes);

/// The same, but elements that no levels can span, as there is an infinity or a NaN among them, stay as they are.
Array rounded_if_finite(Array x, const Axes& axes);

/// Whether a node has the form that `rounded_if_finite` gives: a choice, by the first axis, of a `Dequantize` or
/// floats.
bool is_rounded_if_finite(Value node);

/// Into how many blocks the scale and zero among these operands cut an axis.
inline Expr block_count(std::span<const Value> operands, int axis) {
  return operands[1].size(axis) == 1 ? operands[2].size(axis) : operands[1].size(axis);
}

/// Whether a scale or zero is one number.
inline bool is_single(Value parameter) { return sym::product(parameter.shape()) == 1; }

/// Whether one scale and one zero serve the whole of a node.
inline bool is_per_tensor(Value node) { return is_single(node.input(1)) && is_single(node.input(2)); }

/// A choice between a factor and floats is a factor too.
inline bool is_fused_operand(Value node) {
  if (node.is<Select>()) return is_fused_operand(node.input(1));
  return node.is<Dequantize>() ? node.as<Dequantize>()->is_fused_operand
                               : node.op() == Op(RoundRows{/*is_fused_operand=*/true});
}

/// The weight that a value is a view of, or null.
Value weight_beneath(Value value);

/// Whether a `Dequantize` reads a weight whose elements take four bits: int8 from -8 to 7, or uint8 up to 15.
bool reads_nibbles(Value node);

/// The names of all such weights.
std::set<std::string> nibble_weights(const Graph& graph);

}  // namespace lowbeam::ir
