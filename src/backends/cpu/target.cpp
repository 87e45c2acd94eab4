#include "backends/cpu/target.h"

#include <algorithm>

#include "backends/cpu/integer_layers.h"
#include "backends/cpu/steps/column_sum.h"
#include "ir/indexing.h"
#include "ir/quantization.h"
#include "passes/lower/channels_last.h"
#include "passes/lower/float8_weights.h"
#include "passes/lower/row_forms.h"
#include "passes/raise/rotate_half.h"

namespace lowbeam::cpu {
namespace {

using ir::Value;
using passes::Rewriter;

/// The kernels take one filter matrix per group, or a single matrix for a depthwise convolution.
bool has_kernel(const ir::PatchMatMul& op, Value node) {
  const Value filters = node.input(1);
  return filters.size(0) == op.groups ||
         (filters.size(0) == 1 && filters.size(2) == op.groups && node.input(0).size(-1) == op.groups);
}

bool is_legal(Value node) {
  if (!passes::has_row_form(node)) return is_column_sum(node);
  if (ir::is_quantization(node.op())) return ir::is_fused_operand(node);
  if (node.is<ir::Convolution>() || node.is<ir::Pool>()) return false;
  if (ir::is_linalg(node.op())) return true;
  if (ir::is_vision(node.op())) return node.input().dtype() == DType::kF32 && !node.is<ir::DeformConv>();
  if (node.is<ir::CausalAttention>()) return false;  // a generator has given it a cache by now
  if (const auto* matmul = node.as<ir::PatchMatMul>(); matmul != nullptr && !has_kernel(*matmul, node)) return false;
  if (node.is<ir::Linear>()) return false;  // its bias becomes the start of an epilogue
  if (node.is<ir::Norm>() && node.inputs().size() > 1) return false;
  return (!ir::is_composite(node.op()) && !node.is<ir::MatMul>()) || compute_type(node.dtype()) == DType::kF32;
}

// Rewrites a sum over adjacent axes before the last as a column sum over a stack of matrices.
Value sum_columns(Rewriter& b, Value node) {
  const auto* reduce = node.as<ir::Reduce>();
  if (reduce == nullptr || reduce->axes.empty() || compute_type(node.dtype()) != DType::kF32) return {};
  const int first = reduce->axes.front();
  const int end = reduce->axes.back() + 1;
  if (reduce->axes != ir::axes_between(first, end)) return {};
  const ir::Array matrices =
      ir::Array(b, node.input()).widened().merge(end, node.rank() - end).merge(first, end - first);
  const ir::Array sums = matrices.reduce(reduce->kind, {first});
  return is_column_sum(sums) ? sums.reshape(node.shape()).cast(node.dtype()).value() : Value();
}

// Adding and subtracting a large number rounds as `round` does, and lets the whole quantizer be one chain.
Value quantize_in_one_chain(Rewriter& b, Value node) {
  constexpr double kRounder = 0x1.8p23;
  const auto* op = node.as<ir::Quantize>();
  if (op == nullptr || !op->by_reciprocal || op->adds_zero_first || !is_byte(op->dtype)) return {};
  if (node.input().dtype() != DType::kF32 || !ir::is_per_tensor(node) || !is_byte(node.input(2).dtype())) return {};
  const ir::Array scaled = ir::Array(b, node.input()) * (1 / ir::Array(b, node.input(1))).cast(DType::kF32);
  const ir::Array shifted = scaled + kRounder - (kRounder - ir::Array(b, node.input(2)).cast(DType::kF32));
  return clamp(shifted, op->min, op->max).cast(op->dtype);
}

/// The definition of a pool would store the bytes as int64. This widens them only inside each axis's kernel.
Value max_pool_of_bytes(const ir::Pool& op, ir::Array bytes) {
  for (int axis = 0; axis < bytes.rank(); ++axis) {
    const ir::Expr count = op.window.count(axis, bytes.size(axis), op.size[axis]);
    if (op.size[axis] == 1 && op.window.stride[axis] == 1 && count == bytes.size(axis)) continue;
    const ir::Array padded = pad(bytes, axis, op.window.before[axis], op.window.after[axis]);
    const auto tap = [&](int64_t index) {
      return padded.slice(axis, index * op.window.dilation[axis], count, op.window.stride[axis]).cast(DType::kF32);
    };
    ir::Array largest = tap(0);
    for (int64_t index = 1; index < op.size[axis]; ++index) largest = maximum(largest, tap(index));
    bytes = largest.cast(DType::kU8);
  }
  return bytes;
}

// quantize(max_pool(dequantize(q))) -> max_pool(q), if the two have the same parameters.
Value pool_integers(Rewriter& b, Value node) {
  if (!node.is<ir::Quantize>() || node.as<ir::Quantize>()->min != 0 || node.as<ir::Quantize>()->max != 255) return {};
  const Value pool = node.input();
  if (!pool.is<ir::Pool>() || pool.as<ir::Pool>()->kind != ReduceKind::kMax || pool.dtype() != DType::kF32) return {};
  constexpr int kMaxTaps = 16;
  if (std::ranges::max(pool.as<ir::Pool>()->size) > kMaxTaps) return {};
  const Value source = pool.input();
  if (!source.is<ir::Dequantize>() || source.input().dtype() != DType::kU8 || node.dtype() != DType::kU8) return {};
  const bool are_alike = source.input(1) == node.input(1) && source.input(2) == node.input(2);
  return are_alike && node.input(1).number() > 0 && node.input(2).number()
             ? max_pool_of_bytes(*pool.as<ir::Pool>(), {b, source.input()})
             : Value();
}

}  // namespace

const passes::Target& target() {
  static const passes::Target cpu{
      .name = "cpu",
      .is_legal = is_legal,
      .lowerings = {passes::in_compute_type, sum_columns, passes::reduce_rows, passes::multiply_and_sum,
                    quantize_in_one_chain},
      .adjustments = {passes::convolve_channels_last(/*is_rounded=*/false), passes::stay_channels_last,
                      passes::raise_rotate_half, passes::multiply_by_float8, passes::look_up_float8},
      .absorptions = {pool_integers, fuse_quantized_operands()},
      .is_engine = true,
      .skips_padding = true};
  return cpu;
}

}  // namespace lowbeam::cpu
