#include "passes/quantize/integer_matmuls.h"

#include <algorithm>

#include "ir/quantization.h"
#include "passes/quantize/dequantized.h"
#include "passes/quantize/roles.h"

namespace lowbeam::passes {
namespace {

/// A sum of this many terms `(a - zero) * (b - zero)` of 8-bit integers cannot overflow int32.
constexpr int64_t kMaxDepth = 1 << 15;

bool is_convolution(Value matmul) { return matmul.is<ir::Convolution>() || matmul.is<ir::PatchMatMul>(); }

/// The contraction axes of an operand.
ir::Axes summed_axes(Value matmul, size_t operand) {
  const int rank = matmul.input(operand).rank();
  if (operand == 0 ? is_convolution(matmul) : matmul.is<ir::Convolution>()) return ir::axes_between(1, rank);
  return {operand == 0 ? rank - 1 : rank - 2};
}

bool has_blocks_along(Value operand, const ir::Axes& axes) {
  return std::ranges::any_of(axes, [&](int axis) { return ir::block_count(operand.inputs(), axis) != 1; });
}

/// Whether the operand is quantized in groups: along some axis, several adjacent elements share a scale, but not all.
bool has_groups(Value operand) {
  for (int axis = 0; axis < operand.rank(); ++axis) {
    const ir::Expr count = ir::block_count(operand.inputs(), axis);
    if (count != 1 && count != operand.size(axis)) return true;
  }
  return false;
}

}  // namespace

QuantizedOperands QuantizedOperands::of(ir::Builder& b, Value matmul) {
  const Value right = as_dequantized(b, matmul.input(1));
  return {right ? as_dequantized(b, matmul.input(0)) : Value(), right};
}

std::string_view QuantizedOperands::obstacle(Value matmul) const {
  if (!right) {
    const Value weight = ir::weight_beneath(matmul.input(1));
    if (!weight) return "its right operand is float, and is not a weight";
    const bool is_small = sym::product(weight.shape()).constant_term() < kMinQuantizedElements;
    return is_small ? "its weight is float, and too small for quantize to touch" : "its weight is float";
  }
  if (!left) return "its input is float";
  if (has_blocks_along(right, summed_axes(matmul, 1)) || has_groups(right)) return "its weight is scaled in groups";
  if (has_blocks_along(left, summed_axes(matmul, 0)) || has_groups(left)) {
    return "its input has several scales within one sum";
  }
  if (!has_integer_zero_point(left) || !has_integer_zero_point(right))
    return "a zero point is not known to be one of the integers";
  const ir::Expr depth = sym::product(ir::permuted(right.shape(), summed_axes(matmul, 1)));
  return depth.range().max > kMaxDepth ? "its sums may have over 32,768 terms, and overflow int32" : "";
}

Value rebuild_matmul(ir::Builder& b, Value matmul, Value left, Value right, FunctionRef<ir::Array(ir::Array)> finish) {
  ir::Op op = matmul.is<ir::Linear>() || matmul.is<ir::MatMul>() ? ir::MatMul{DType::kF32} : matmul.op();
  if (auto* patches = std::get_if<ir::PatchMatMul>(&op)) patches->dtype = DType::kF32;
  if (matmul.is<ir::GroupedMatMul>()) return finish({b, b.emit(op, {left, right, matmul.input(2)})});
  const ir::Array result = finish({b, b.emit(op, {left, right})});
  if (matmul.inputs().size() < 3) return result;
  const ir::Array bias = ir::Array(b, matmul.input(2)).widened();
  return result + (matmul.is<ir::Convolution>() ? bias.with_trailing_axes(matmul.rank() - 2) : bias);
}

}  // namespace lowbeam::passes
