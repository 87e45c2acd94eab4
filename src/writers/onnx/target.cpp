#include "writers/onnx/target.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/indexing.h"
#include "ir/quantization.h"
#include "passes/match.h"
#include "passes/quantize/dequantized.h"
#include "passes/quantize/static_convolutions.h"
#include "writers/common/elementwise.h"
#include "writers/common/indexing.h"
#include "writers/common/ordering.h"
#include "writers/common/sums.h"
#include "writers/onnx/layers.h"
#include "writers/onnx/qonnx.h"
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
  if (node.is<ir::FakeQuantize>()) return options.runtime == Runtime::kQonnx && has_quant_node(node);
  if (ir::is_quantization(node.op())) return has_native_quantization(node, options);
  if (ir::is_high_level(node.op()) || node.is<ir::GroupedMatMul>()) return has_native_layer(node, options);
  if (ir::is_vision(node.op())) return has_native_vision_operator(node, options);
  if (node.is<ir::Linear>() || node.is<ir::Softmax>()) return true;
  if (node.dtype() == DType::kF64) return false;  // ONNX's attributes are float32, and so are most of these kernels
  if (node.is<ir::Convolution>()) return is_float(node.dtype());
  if (node.is<ir::Pool>()) return is_float(node.dtype()) && has_native_pool(node);
  if (node.is<ir::RotateHalf>() || node.is<ir::PatchMatMul>()) return false;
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

bool is_bitwise(Value node) {
  return is_integer(node.dtype()) && (node.is(kNot) || node.is(kAnd) || node.is(kOr) || node.is(kXor));
}

bool is_legal(Value node, const Options& options) {
  if (moves_float8(node)) return false;
  if (options.runtime == Runtime::kTensorRt) {
    if (node.is<ir::Bitcast>() || (is_storage_type(node.dtype()) && node.dtype() != DType::kF8E4M3)) return false;
  }
  if (ir::is_composite(node.op())) return is_legal_composite(node, options);
  if (const auto* scatter = node.as<ir::Scatter>()) {
    const bool takes_extrema = scatter->combines && scatter->kind >= ReduceKind::kMin;
    return writers::scatters_rows(node) && (!takes_extrema || options.opset >= 18);
  }
  if (node.is<ir::Scan>()) return node.as<ir::Scan>()->kind == ReduceKind::kSum;
  if (node.is(kExpm1) || node.is(kLog1p) || node.is(kTrunc) || node.is(kRsqrt) || node.is(kNotEqual)) return false;
  // ONNX Runtime computes an integer remainder or power in double precision.
  if ((node.is(kRem) || node.is(kPow)) && is_integer(node.dtype())) return false;
  if (is_bitwise(node)) return options.runtime != Runtime::kTensorRt && options.opset >= 18;
  if (options.runtime == Runtime::kTensorRt) return true;
  if (adds_to_integer_matmul(node)) return false;
  if (node.dtype() != DType::kF64) return true;
  // ONNX Runtime has a float64 sine but no cosine or tangent, and FLUX makes its rotary table in float64. Its optimizer
  // fuses a float64 x * sigmoid(x) into an operator that it has only in float32.
  return !(node.is(kErf) || node.is(kCos) || node.is(kTan) || node.is(kAtan) || node.is(kSigmoid));
}

std::string opset_obstacle(Value node, const Options& options) {
  if (!is_bitwise(node) || options.opset >= 18 || options.runtime == Runtime::kTensorRt) return "";
  return fmt::format("ONNX has bitwise operators from opset 18 on, and the opset is {}; ask for a newer one",
                     options.opset);
}

Value equals(Rewriter& b, Value x, double number) { return b.binary(kEqual, x, b.constant_like(x, number)); }

// ONNX Runtime computes a variance as E[x^2] - E[x]^2, which cancels catastrophically if the mean is large. So the rows
// are centered before the norm. That also spares its instance norm a long sum of large numbers.
Value center_before_norm(Rewriter& b, Value node, const Options& options) {
  const auto* groups = node.as<ir::GroupNorm>();
  const bool is_layer_norm = node.is<ir::Norm>() && node.as<ir::Norm>()->centered && is_legal(node, options);
  if (!is_layer_norm && (groups == nullptr || !has_kernel_for_layer(node, options))) return {};
  if (options.runtime != Runtime::kOnnxRuntime || node.dtype() != DType::kF32) return {};
  std::vector<Value> inputs = node.inputs();
  const Array rows = groups != nullptr ? rows_of_groups({b, inputs[0]}, groups->groups) : Array(b, inputs[0]);
  inputs[0] = (rows - rows.mean({-1})).reshape(node.shape());
  return b.emit(node.op(), inputs);
}

// ONNX does not specify whether a max pool propagates NaN. A sum does, so each window's sum of zeros and NaNs is
// subtracted from its maximum.
Value keep_nan_in_pools(Rewriter& b, Value node) {
  if (!node.is<ir::Pool>() || !is_float(node.dtype()) || !has_native_pool(node)) return {};
  ir::Pool op = *node.as<ir::Pool>();
  if (std::exchange(op.kind, ReduceKind::kSum) != ReduceKind::kMax) return {};
  if (passes::as_dequantized(b, node)) return {};  // integers have no NaN
  const Array x(b, node.input());
  const bool is_rectified = x.value().is(kMax) && x.value().input(1).number() == 0;
  const Array zeros = minimum(is_rectified ? x : abs(x), 0).cast(DType::kF32);
  return Array(b, node) - Array(b, b.emit(op, {zeros})).cast(node.dtype());
}

// The same goes for a scatter of extrema, which is repeated on a mask of the NaNs.
Value keep_nan_in_scatters(Rewriter& b, Value node) {
  const auto* op = node.as<ir::Scatter>();
  if (op == nullptr || !is_float(node.dtype()) || !op->combines || op->kind < ReduceKind::kMin) return {};
  std::vector<Value> inputs = node.inputs();
  for (Value& input : std::span(inputs).first(2)) input = is_nan(Array(b, input)).cast(DType::kF32);
  return where(Array(b, b.emit(ir::Scatter{true, ReduceKind::kMax, op->wraps}, inputs)) > 0, ir::kNan, Array(b, node));
}

// Runtimes fold a batch norm into a convolution by themselves, but not into a transposed one.
Value fold_into_transpose(Rewriter& b, Value node) {
  return node.is<ir::Binary>() && node.input().is<ir::ConvTranspose>() ? passes::fold_into_convolution(b, node)
                                                                       : Value();
}

// ONNX Runtime turns the least number that overflows float8_e5m2 into NaN, and not into infinity.
Value overflow_float8(Rewriter& b, Value node) {
  constexpr double kOverflow = 61440;
  if (!node.is<ir::Cast>() || node.dtype() != DType::kF8E5M2) return {};
  const Array x = Array(b, node.input()).cast(DType::kF32);
  return where(abs(x) >= kOverflow, x * kInfinity, x).cast(node.dtype());
}

// ONNX does not say where a NaN sorts. In float64 there is room for it above a narrower type's infinity.
Value sort_nan_last(Rewriter& b, Value node, const Options& options) {
  if (!node.is<ir::ArgSort>() || !is_float(node.input().dtype())) return {};
  const Array x = Array(b, node.input()).cast(options.runtime == Runtime::kTensorRt ? DType::kF32 : DType::kF64);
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
  const auto with_options = [&](auto function) {
    return [=](Rewriter& b, Value node) { return function(b, node, options); };
  };
  passes::Target target{
      .name = options.runtime == Runtime::kTensorRt ? "TensorRT" : "ONNX",
      .is_legal = [options](Value node) { return is_legal(node, options); },
      .lowerings = {move_float8_as_float32, writers::spell_out_elementwise, writers::scatter_as_rows,
                    writers::scatter_by_gathering, writers::scan_by_doubling, with_options(fit_layer),
                    dequantize_in_float32, subtract_negation, widen_quantizer_range},
      .adjustments = {collapse_inverted_boxes, overflow_float8, writers::keep_nan_in_extrema, keep_nan_in_pools,
                      keep_nan_in_scatters, fold_into_transpose, guard_fully_masked_rows, writers::long_dot_as_sum,
                      with_options(center_before_norm), with_options(keep_nan_in_sequences), with_options(bound_grid),
                      with_options(sort_nan_last)},
      .absorptions = quantized_matmul_rules(options),
      .finishes = {pad_empty_batch},
      .obstacle = [options](Value node) { return opset_obstacle(node, options); }};
  if (options.runtime == Runtime::kQonnx) {
    // Its tools turn pools and reductions into hardware, where there is no NaN to keep, and know no guards around them.
    target.adjustments = {collapse_inverted_boxes, guard_fully_masked_rows, with_options(sort_nan_last)};
    target.absorptions = {as_fake_quantizer};
  }
  return target;
}

}  // namespace lowbeam::onnx
