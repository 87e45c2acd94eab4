#include "ir/definitions.h"

#include <numbers>

#include "base/error.h"
#include "ir/decoding.h"
#include "ir/high_level.h"
#include "ir/indexing.h"
#include "ir/linalg.h"
#include "ir/quantization.h"
#include "ir/sliding.h"
#include "ir/vision.h"

namespace lowbeam::ir {
namespace {

using Inputs = std::span<const Value>;

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

Value over_rows(Builder& b, ReduceKind kind, Value x) {
  return b.broadcast(b.reduce(kind, x, {x.rank() - 1}), x.shape());
}

Value wide_matmul(Builder& b, Value x, Value y) { return b.emit(MatMul{compute_type(x.dtype())}, {x, y}); }

// Each definition returns its result in the compute type, and `expand` rounds it.

Value define(Builder& b, const Linear& /*op*/, Inputs in) {
  const Value product = wide_matmul(b, in[0], in[1]);
  return b.add(product, b.broadcast(b.widen(in[2]), product.shape()));
}

Value define(Builder& b, const Gelu& op, Inputs in) {
  const Value x = b.widen(in[0]);
  const auto odd_part = [&] {
    if (!op.tanh_approximation) return b.unary(UnaryKind::kErf, b.mul(x, 1 / std::numbers::sqrt2));
    const Value cubic = b.add(x, b.mul(b.mul(b.mul(x, x), x), 0.044715));
    return b.unary(UnaryKind::kTanh, b.mul(cubic, std::numbers::sqrt2 * std::numbers::inv_sqrtpi));
  };
  const Value gate = b.add(odd_part(), 1.0);
  return b.mul(b.mul(x, 0.5), gate);
}

Value define(Builder& b, const Softmax& /*op*/, Inputs in) {
  const Value x = b.widen(in[0]);
  const Value exponential = b.unary(UnaryKind::kExp, b.sub(x, over_rows(b, ReduceKind::kMax, x)));
  return b.div(exponential, over_rows(b, ReduceKind::kSum, exponential));
}

Value define(Builder& b, const Norm& op, Inputs in) {
  Value x = b.widen(in[0]);
  if (in.size() > 1) {  // reduce to the norm without parameters, so that a target needs only that
    x = b.emit(op, {x});
    x = b.mul(x, b.broadcast(b.widen(in[1]), x.shape()));
    return in.size() > 2 ? b.add(x, b.broadcast(b.widen(in[2]), x.shape())) : x;
  }
  const Axes last = {x.rank() - 1};
  if (op.centered) x = b.sub(x, b.broadcast(b.mean(x, last), x.shape()));
  const Value factor = b.unary(UnaryKind::kRsqrt, b.add(b.mean(b.mul(x, x), last), op.epsilon));
  return b.mul(x, b.broadcast(factor, x.shape()));
}

Value define(Builder& b, const RotateHalf& op, Inputs in) {
  const Array pairs =
      Array(b, in[0]).regroup(in[0].rank() - 1, 1, {sym::floor_div(in[0].size(-1), 2 * op.span), 2, op.span});
  return concat({-pairs.slice(-2, 1, 1), pairs.slice(-2, 0, 1)}, -2).reshape(in[0].shape());
}

Value define(Builder& b, const Attention& op, Inputs in) {
  Value scores = b.mul(wide_matmul(b, in[0], b.transpose(in[1])), op.scale);
  if (in.size() > 3) {
    scores = in[3].dtype() == DType::kBool ? b.select(in[3], scores, b.constant_like(scores, op.hidden_score))
                                           : b.add(scores, b.cast(in[3], scores.dtype()));
  }
  const Value minus_infinity = b.constant_like(scores, kMinusInfinity);
  if (op.causal) {
    const Shape square = trailing(scores.shape(), 2);
    const Value query_index = b.iota(square, 0);
    const Value is_visible = b.binary(BinaryKind::kLessEqual, b.iota(square, 1), query_index);
    scores = b.select(b.broadcast(is_visible, scores.shape()), scores, minus_infinity);
  }
  Value weights = b.emit(Softmax{}, {scores});
  if (op.masked_row_gives_zero) {
    const Value is_fully_masked = over_rows(b, ReduceKind::kMin, b.binary(BinaryKind::kEqual, scores, minus_infinity));
    weights = b.select(is_fully_masked, b.constant_like(weights, 0), weights);
  }
  return b.matmul(weights, b.widen(in[2]));
}

Value define(Builder& b, const CausalAttention& op, Inputs in) {
  return attend_causally(op, arrays_of(b, {in.begin(), in.end()}));
}

Value define(Builder& b, const WriteCache& op, Inputs in) {
  return write_pages(op.layout, arrays_of(b, {in.begin(), in.end()}));
}

Value define(Builder& b, const PagedAttention& op, Inputs in) {
  return attend_to_pages(op, arrays_of(b, {in.begin(), in.end()}));
}

Value define(Builder& b, const Convolution& op, Inputs in) {
  return convolve(op, arrays_of(b, {in.begin(), in.end()}));
}

Value define(Builder& b, const PatchMatMul& op, Inputs in) { return multiply_patches(op, {b, in[0]}, {b, in[1]}); }

Value define(Builder& b, const Pool& op, Inputs in) { return pool(op, {b, in[0]}); }

// Every group multiplies every row, and each row then picks its own result.
Value define(Builder& b, const GroupedMatMul& /*op*/, Inputs in) {
  const Array rows = arange(b, in[0].size(0));
  const Array group = (Array(b, in[2]) <= rows.unsqueeze(1)).cast(DType::kI64).sum({1}).squeeze({1});
  return gather(pad(matmul({b, in[0]}, {b, in[1]}, compute_type(in[0].dtype())), 0, 0, 1), {group, rows});
}

/// The operands of a `Quantize` or `Dequantize`, with each blocked axis split in two so that they broadcast.
Arrays split_blocks(Builder& b, Inputs in) {
  Arrays operands = arrays_of(b, {in.begin(), in.end()});
  for (int axis = in[0].rank() - 1; axis >= 0; --axis) {
    const Expr count = block_count(in, axis);
    if (count == 1 || count == in[0].size(axis)) continue;
    operands[0] = operands[0].regroup(axis, 1, {count, sym::floor_div(in[0].size(axis), count)});
    for (Array& parameter : std::span(operands).subspan(1)) parameter = parameter.unsqueeze(axis + 1);
  }
  return operands;
}

Value define(Builder& b, const Quantize& op, Inputs in) {
  const Arrays operands = split_blocks(b, in);
  const DType dtype = in[0].dtype();
  const Array scaled =
      op.by_reciprocal ? operands[0] * (1 / operands[1]).cast(dtype) : operands[0] / operands[1].cast(dtype);
  const Array zero = operands[2].cast(dtype);
  const Array quantized = in[2].number() == 0  ? round(scaled)
                          : op.adds_zero_first ? round(scaled + zero)
                                               : round(scaled) + zero;
  return clamp(quantized, op.min, op.max).cast(op.dtype).reshape(in[0].shape());
}

Value define(Builder& b, const Dequantize& op, Inputs in) {
  Arrays operands = split_blocks(b, in);
  for (Array& operand : operands) operand = operand.cast(compute_type(op.dtype));
  const Array scaled = in[2].number() == 0 ? operands[0] : operands[0] - operands[2];
  return (scaled * operands[1]).cast(op.dtype).reshape(in[0].shape());
}

Value define(Builder& b, const RoundRows& op, Inputs in) {
  const Array x(b, in[0]);
  const int last = x.rank() - 1;
  if (op.block == 0) return fake_quantize_if_finite(x, {last});
  const Expr count = sym::floor_div(x.size(last) + op.block - 1, op.block);
  const Array blocks = pad(x.widened(), last, 0, count * op.block - x.size(last)).regroup(last, 1, {count, op.block});
  const Array scale = maximum(abs(blocks).max({-1}) / 127, kMinScale);
  const Array rounded = op.is_symmetric ? round(blocks * (1 / scale)) * scale : fake_quantize_uint8(blocks, {last + 1});
  return where(abs(x).max({last}) < kInfinity, rounded.merge(last, 2).slice(last, 0, x.size(last)), x.widened());
}

}  // namespace

Value expand(Builder& builder, Value composite) {
  return std::visit(
      [&]<class T>(const T& op) -> Value {
        if constexpr (VisionOp<T> || LinalgOp<T> || HighLevelOp<T>) {
          return ir::define(op, arrays_of(builder, composite.inputs()));
        } else if constexpr (CompositeOp<T>) {
          return builder.cast(define(builder, op, composite.inputs()), composite.dtype());
        } else {
          bug("{} is a primitive, and has no definition", name_of(composite.op()));
        }
      },
      composite.op());
}

}  // namespace lowbeam::ir
