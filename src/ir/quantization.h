// Helpers that build and inspect `Quantize` and `Dequantize` nodes.
#pragma once

#include <limits>
#include <set>
#include <span>
#include <string>

#include "ir/array.h"

namespace lowbeam::ir {

/// The smallest scale, which an all-zero row gets. Its reciprocal is finite.
inline constexpr float kMinScale = std::numeric_limits<float>::min();

/// The blocks in which activations are quantized, for weights of 8 bits and for narrower ones. They are also the groups
/// of weights that share a scale.
inline constexpr int kByteBlock = 64;
inline constexpr int kNibbleBlock = 32;
inline constexpr RoundRows kRoundForBytes{.block = kByteBlock};
inline constexpr RoundRows kRoundForNibbles{.block = kNibbleBlock, .is_symmetric = true};

/// `x` quantized, and then dequantized to `dtype`.
Array round_trip(Array x, const Quantize& op, Array scale, Array zero, DType dtype);

/// Quantizes `x` to uint8 over the range of its elements along `axes`, and dequantizes it.
Array fake_quantize_uint8(Array x, const Axes& axes);

/// Like `fake_quantize_uint8`, but a group of elements that contains an infinity or a NaN passes through unchanged.
Array fake_quantize_if_finite(Array x, const Axes& axes);

/// Whether a node has the form that `fake_quantize_if_finite` builds: a `Select` between a `Dequantize` and floats,
/// whose condition varies only along the first axis.
bool is_fake_quantize_if_finite(Value node);

/// The number of quantization blocks along an axis, given the operands (x, scale, zero point).
inline Expr block_count(std::span<const Value> operands, int axis) {
  return operands[1].size(axis) == 1 ? operands[2].size(axis) : operands[1].size(axis);
}

/// Whether a scale or zero point has a single element.
inline bool is_single(Value parameter) { return sym::product(parameter.shape()) == 1; }

/// Whether a `Quantize` or `Dequantize` has a single scale and a single zero point.
inline bool is_per_tensor(Value node) { return is_single(node.input(1)) && is_single(node.input(2)); }

/// Whether its scale and zero point broadcast, as they do unless an axis is cut into longer blocks.
bool has_broadcast_scales(Value node);

/// See `Dequantize::is_fused_operand`. A `Select` between a fused operand and floats is fused too.
inline bool is_fused_operand(Value node) {
  if (node.is<Select>()) return is_fused_operand(node.input(1));
  return node.is<Dequantize>() ? node.as<Dequantize>()->is_fused_operand
                               : node.is<RoundRows>() && node.as<RoundRows>()->is_fused_operand;
}

/// Looks through views to a `Weight`. Returns a null value if there is none.
Value weight_beneath(Value value);

/// Whether the node is a `Dequantize` of a 4-bit weight: int8 in [-8, 7], or uint8 in [0, 15].
bool reads_nibbles(Value node);

/// Whether a matmul's right operand is a `Dequantize` of a 4-bit or 5-bit weight, whose groups are whole
/// `kNibbleBlock`s.
bool has_nibble_groups(Value operand);

/// The names of the graph's 4-bit weights.
std::set<std::string> nibble_weights(const Graph& graph);

}  // namespace lowbeam::ir
