#include "writers/onnx/target.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <utility>

#include "ir/indexing.h"
#include "ir/quantization.h"
#include "passes/match.h"
#include "passes/quantize/dequantized.h"
#include "writers/common/lowerings.h"
#include "writers/common/sums.h"
#include "writers/onnx/quantization.h"
#include "writers/onnx/vision.h"

namespace lowbeam::onnx {
namespace {

using ir::Array;
using ir::kInfinity;
using ir::Value;
using passes::Rewriter;
using enum BinaryKind;
using enum UnaryKind;

/// ONNX's attention takes four axes, scales both queries and keys by the square root of the scale, and leaves fully
/// masked rows unspecified.
bool has_native_attention(Value node) {
  const ir::Attention& attention = *node.as<ir::Attention>();
  const bool suits_mask = node.inputs().size() == 3 || node.input(3).dtype() == node.dtype();
  return node.rank() == 4 && attention.scale > 0 && !attention.masked_row_gives_zero && suits_mask;
}

/// ONNX's pools leave batch and channels alone, and pad by less than their window.
bool has_native_pool(Value node) {
  const ir::Pool& pool = *node.as<ir::Pool>();
  const bool is_sum = pool.kind == ReduceKind::kSum && node.dtype() == DType::kF32;
  bool fits = node.rank() >= 3 && node.rank() <= 5 && (pool.kind == ReduceKind::kMax || is_sum);
  for (int axis = 0; axis < node.rank(); ++axis) {
    fits &= std::max(pool.window.before[axis], pool.window.after[axis]) < pool.size[axis];
    fits &= pool.window.dilation[axis] == 1 && (axis >= 2 || (pool.size[axis] == 1 && pool.window.stride[axis] == 1));
  }
  return fits;
}

/// ONNX Runtime's norms sum a row's elements and their squares sequentially, in float32. That is accurate enough for
/// all but the widest transformers, and in those the norm's time is negligible.
bool has_native_norm(Value node, const Options& options) {
  constexpr int64_t kMaxRowLength = 8192;
  if (options.runtime == Runtime::kOnnxRuntime && node.size(-1).range().max > kMaxRowLength) return false;
  return node.as<ir::Norm>()->centered || (options.opset >= 23 && node.inputs().size() < 3);
}

bool is_legal_composite(Value node, const Options& options) {
  if (options.decompositions.contains(node)) return false;
  if (ir::is_quantization(node.op())) return has_native_quantization(node, options);
  if (ir::is_vision(node.op())) return has_native_vision_operator(node, options);
  if (node.is<ir::Linear>() || node.is<ir::Softmax>()) return true;
  if (node.dtype() == DType::kF64) return false;  // ONNX's attributes are float32, and so are most of these kernels
  if (node.is<ir::Convolution>()) return is_float(node.dtype());
  if (node.is<ir::Pool>()) return is_float(node.dtype()) && has_native_pool(node);
  if (node.is<ir::RotateHalf>() || node.is<ir::PatchMatMul>() || node.is<ir::GroupedMatMul>()) return false;
  if (ir::is_for_decoders(node.op()) || ir::is_linalg(node.op())) return false;
  if (node.is<ir::Norm>()) return has_native_norm(node, options);
  return node.is<ir::Gelu>() ? options.opset >= 20 : options.opset >= 23 && has_native_attention(node);
}

/// Runtimes only cast float8. What rearranges a weight is folded before anything is written.
bool moves_float8(Value node) {
  if (!is_float8(node.dtype())) return false;
  if (!ir::is_view(node.op())) return node.is<ir::Concat>() || node.is<ir::Gather>() || node.is<ir::Scatter>();
  return !ir::weight_beneath(node) || node.is<ir::Broadcast>() || !ir::is_static(ir::sizes_in(node));
}

Value move_float8_as_float32(Rewriter& b, Value node) {
  if (!moves_float8(node)) return {};
  std::vector<Value> inputs = node.inputs();
  for (Value& input : inputs) input = b.widen(input);
  return b.cast(b.emit(node.op(), inputs), node.dtype());
}

bool is_legal(Value node, const Options& options) {
  if (moves_float8(node)) return false;
  if (options.runtime == Runtime::kTensorRt) {
    if (node.is<ir::Bitcast>() || (is_storage_type(node.dtype()) && node.dtype() != DType::kF8E4M3)) return false;
  }
  if (ir::is_composite(node.op())) return is_legal_composite(node, options);
  if (node.is<ir::Scatter>()) return writers::scatters_rows(node);
  if (node.is<ir::Scan>()) return node.as<ir::Scan>()->kind == ReduceKind::kSum;
  if (node.is(kExpm1) || node.is(kLog1p) || node.is(kTrunc) || node.is(kRsqrt) || node.is(kNotEqual)) return false;
  if ((node.is(kRem) || node.is(kPow)) && is_integer(node.dtype())) return false;
  if (options.runtime == Runtime::kTensorRt) {
    return !is_integer(node.dtype()) || !(node.is(kNot) || node.is(kAnd) || node.is(kOr) || node.is(kXor));
  }
  if (adds_to_integer_matmul(node)) return false;
  if (node.dtype() != DType::kF64) return true;
  return !(node.is(kErf) || node.is(kCos) || node.is(kTan) || node.is(kAtan) || node.is(kSigmoid));
}

Value equals(Rewriter& b, Value x, double number) { return b.binary(kEqual, x, b.constant_like(x, number)); }

/// Evaluates erf by its Taylor series about the nearest point of a table.
Array erf_in_float64(Array given) {
  constexpr int kPointsPerUnit = 8;
  constexpr int kLast = 6;    // from here on it rounds to 1
  constexpr int kTerms = 11;  // the next is below 1e-17
  ir::Builder& b = given.builder();
  ir::Arrays table;
  for (int i = 0; i <= kLast * kPointsPerUnit; ++i) {
    table.emplace_back(b, b.constant({DType::kF64, std::erf(static_cast<double>(i) / kPointsPerUnit)}, {1}));
  }
  const Array x = where(abs(given) < kLast, abs(given), kLast);
  const Array index = round(x * kPointsPerUnit);
  const Array point = index / kPointsPerUnit;
  const Array step = x - point;
  // The derivatives are Hermite's polynomials times the first, so each term follows from the two before it.
  Array earlier = x.filled(0);
  Array term = x.filled(1);
  Array series = term;
  for (int n = 1; n < kTerms; ++n) {
    earlier = std::exchange(term, (point * term + step * earlier) * step * (-2.0 / n));
    series = series + term / (n + 1);
  }
  const Array slope = exp(-point * point) * (2 * std::numbers::inv_sqrtpi);
  const Array size = gather(concat(table, 0), {index.cast(DType::kI64)}) + slope * step * series;
  return where(given > 0, size, where(given < 0, -size, given));
}

Value lower_unary(Rewriter& b, UnaryKind kind, Value x) {
  switch (kind) {
    case kRsqrt: return b.div(b.constant_like(x, 1), b.unary(kSqrt, x));
    case kTrunc:
      return b.emit(ir::Select{}, {b.binary(kLess, x, b.constant_like(x, 0)), b.unary(kCeil, x), b.unary(kFloor, x)});
    // ONNX Runtime has a float64 sine but no cosine or tangent, and FLUX makes its rotary table in float64.
    case kCos: return b.unary(kSin, b.add(x, std::numbers::pi / 2));
    case kTan: return b.emit(ir::Binary{kDiv}, {b.unary(kSin, x), b.unary(kCos, x)});
    case kAtan: {  // the float32 angle, and one step of Newton's method
      const Array slope = clamp(Array(b, x), -1e18, 1e18);
      const Array angle = atan(slope.cast(DType::kF32)).cast(x.dtype());
      return where(slope == 0, slope, angle + (slope * cos(angle) - sin(angle)) / (cos(angle) + slope * sin(angle)));
    }
    case kErf: return erf_in_float64({b, x});
    // ONNX Runtime's optimizer fuses a float64 x * sigmoid(x) into an operator that it has only in float32.
    case kSigmoid: return b.div(b.constant_like(x, 1), b.add(b.unary(kExp, b.unary(kNeg, x)), 1.0));
    // These two forms stay accurate near 0, where exp(x) - 1 and log(1 + x) do not.
    case kExpm1: return b.emit(ir::Binary{kMul}, {b.unary(kTanh, b.mul(x, 0.5)), b.add(b.unary(kExp, x), 1.0)});
    case kLog1p: {
      const Value sum = b.add(x, 1.0);
      const Value correction = b.div(x, b.add(sum, -1.0));
      const Value is_itself = b.emit(ir::Binary{kOr}, {equals(b, sum, 1), equals(b, x, kInfinity)});
      return b.select(is_itself, x, b.mul(b.unary(kLog, sum), correction));
    }
    default: return {};
  }
}

/// Squares and multiplies, once for each bit of the exponent.
Array integer_power(Array base, Array exponent) {
  const std::optional<double> known = exponent.value().number();
  const auto bits =
      static_cast<int64_t>(known ? std::bit_width(static_cast<uint64_t>(std::abs(*known))) : 8 * size_of(base.dtype()));
  Array result = base.filled(1);
  Array square = base;
  Array rest = exponent;
  for (int64_t bit = 0; bit < bits; ++bit) {
    result = result * where(rest / 2 * 2 == rest, 1, square);
    square = square * square;
    rest = rest / 2;
  }
  // A negative power truncates to 0, unless the base is 1 or -1.
  return where((exponent < 0) & (abs(base) != 1), 0, result);
}

Value lower_missing_operator(Rewriter& b, Value node) {
  if (node.is(kNotEqual)) return b.unary(kNot, b.emit(ir::Binary{kEqual}, node.inputs()));
  // ONNX Runtime computes an integer remainder or power in double precision.
  if (node.is(kPow)) return integer_power({b, node.input(0)}, {b, node.input(1)});
  if (node.is(kRem)) return b.sub(node.input(0), b.mul(b.div(node.input(0), node.input(1)), node.input(1)));
  if (!node.is<ir::Unary>()) return {};
  const Value wide = lower_unary(b, node.as<ir::Unary>()->kind, b.widen(node.input()));
  return wide ? b.cast(wide, node.dtype()) : wide;
}

// ONNX Runtime computes a variance as E[x^2] - E[x]^2, which cancels catastrophically if the mean is large. So the rows
// are centered before the norm.
Value center_before_norm(Rewriter& b, Value node, const Options& options) {
  if (!node.is<ir::Norm>() || !node.as<ir::Norm>()->centered || node.dtype() != DType::kF32) return {};
  if (options.runtime != Runtime::kOnnxRuntime || !is_legal(node, options)) return {};
  std::vector<Value> inputs = node.inputs();
  const Array x(b, inputs[0]);
  inputs[0] = x - x.mean({-1});
  return b.emit(node.op(), inputs);
}

// ONNX does not specify whether a reduction propagates NaN, and ONNX Runtime's do not always.
Value keep_nan_in_extrema(Rewriter& b, Value node) {
  const auto* reduce = node.as<ir::Reduce>();
  if (reduce == nullptr || !is_float(node.dtype()) ||
      (reduce->kind != ReduceKind::kMin && reduce->kind != ReduceKind::kMax))
    return {};
  const Value all_numbers = b.reduce(ReduceKind::kMin, b.binary(kEqual, node.input(), node.input()), reduce->axes);
  return b.select(all_numbers, node, b.constant_like(node, std::nan("")));
}

// The same goes for pools and scatters, so each is repeated on a mask of the NaNs.
Value keep_nan_in_windows(Rewriter& b, Value node) {
  const auto* pool = node.as<ir::Pool>();
  const auto* scatter = node.as<ir::Scatter>();
  const bool is_pool = pool != nullptr && pool->kind == ReduceKind::kMax && has_native_pool(node);
  const bool is_scatter = scatter != nullptr && scatter->combines && scatter->kind >= ReduceKind::kMin;
  if (!is_float(node.dtype()) || (!is_pool && !is_scatter)) return {};
  if (is_pool && passes::as_dequantized(b, node)) return {};  // integers have no NaN
  std::vector<Value> inputs = node.inputs();
  for (Value& input : std::span(inputs).first(is_pool ? 1 : 2)) input = is_nan(Array(b, input)).cast(DType::kF32);
  const ir::Op any = is_pool ? node.op() : ir::Scatter{true, ReduceKind::kMax, scatter->wraps};
  return where(Array(b, b.emit(any, inputs)) > 0, ir::kNan, Array(b, node));
}

// ONNX Runtime turns the least number that overflows float8_e5m2 into NaN, and not into infinity.
Value overflow_float8(Rewriter& b, Value node) {
  constexpr double kOverflow = 61440;
  if (!node.is<ir::Cast>() || node.dtype() != DType::kF8E5M2) return {};
  const Array x = Array(b, node.input()).cast(DType::kF32);
  return where(abs(x) >= kOverflow, x * kInfinity, x).cast(node.dtype());
}

// ONNX does not say where a NaN sorts. In float64 there is room for it above a narrower type's infinity.
Value sort_nan_last(Rewriter& b, Value node, Runtime runtime) {
  if (!node.is<ir::ArgSort>() || !is_float(node.input().dtype())) return {};
  const Array x = Array(b, node.input()).cast(runtime == Runtime::kTensorRt ? DType::kF32 : DType::kF64);
  return b.emit(node.op(), {where(is_nan(x), kInfinity, minimum(x, -Scalar::lowest(x.dtype()).to_double()))});
}

// A fully masked row is unmasked instead, and its result is multiplied by 0 (or NaN). This is computed from the mask,
// once for all layers and heads, so it costs no pass over the scores.
Value guard_fully_masked_rows(Rewriter& b, Value node) {
  if (!node.is<ir::Attention>() || node.as<ir::Attention>()->hidden_score != -kInfinity) return {};
  ir::Attention attention = *node.as<ir::Attention>();
  const double if_fully_masked = std::exchange(attention.masked_row_gives_zero, false) ? 0 : std::nan("");
  std::vector<Value> inputs = node.inputs();
  if (inputs.size() == 3) return b.emit(attention, inputs);

  Value mask = passes::unbroadcast(inputs[3]);
  const DType dtype = mask.dtype() == DType::kBool ? node.dtype() : mask.dtype();
  const auto hide_unless = [&](Value keep, Value term) {
    return b.select(keep, term, b.constant_like(term, -kInfinity));
  };
  if (mask.dtype() == DType::kBool) mask = hide_unless(mask, b.constant({dtype, 0}, mask.shape()));
  if (std::exchange(attention.causal, false)) {
    const ir::Shape square = ir::trailing(inputs[3].shape(), 2);
    const Value sees = b.emit(ir::Binary{kLessEqual}, {b.iota(square, 1), b.iota(square, 0)});
    mask = b.broadcast(mask, ir::joined(ir::leading(mask.shape(), 2), square));
    mask = hide_unless(b.broadcast(sees, mask.shape()), mask);
  }
  const Value is_fully_masked = b.reduce(ReduceKind::kMin, equals(b, mask, -kInfinity), {mask.rank() - 1});
  inputs[3] =
      b.broadcast(b.emit(ir::Select{}, {b.broadcast(is_fully_masked, mask.shape()), b.constant_like(mask, 0), mask}),
                  inputs[3].shape());
  const Value one = b.constant({node.dtype(), 1}, is_fully_masked.shape());
  const Value factor = b.broadcast(b.select(is_fully_masked, b.constant_like(one, if_fully_masked), one), node.shape());
  return b.mul(b.emit(attention, inputs), factor);
}

}  // namespace

passes::Target target(const Options& options) {
  return {.name = options.runtime == Runtime::kTensorRt ? "TensorRT" : "ONNX",
          .is_legal = [options](Value node) { return is_legal(node, options); },
          .lowerings = {move_float8_as_float32, lower_missing_operator, writers::scatter_as_rows,
                        writers::scan_by_doubling, dequantize_in_float32, subtract_negation},
          .adjustments = {collapse_inverted_boxes, overflow_float8, keep_nan_in_extrema, keep_nan_in_windows,
                          guard_fully_masked_rows, writers::long_dot_as_sum,
                          [options](Rewriter& b, Value node) { return center_before_norm(b, node, options); },
                          [options](Rewriter& b, Value node) { return sort_nan_last(b, node, options.runtime); }},
          .absorptions = quantized_matmul_rules(options)};
}

}  // namespace lowbeam::onnx
