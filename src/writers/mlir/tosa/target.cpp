#include "writers/mlir/tosa/target.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "ir/indexing.h"
#include "ir/quantization.h"
#include "passes/quantize/dequantized.h"
#include "writers/common/elementwise.h"
#include "writers/common/faults.h"
#include "writers/common/indexing.h"
#include "writers/common/ordering.h"
#include "writers/common/sums.h"
#include "writers/mlir/tosa/function.h"

namespace lowbeam::mlir::tosa {
namespace {

using ir::Array;
using ir::Expr;
using ir::Value;
using passes::Rewriter;

bool has_convolution(Value node) {
  const int groups = node.as<ir::Convolution>()->groups;
  return is_float(node.dtype()) && (groups == 1 ? node.rank() <= 5 : node.rank() <= 4 && is_depthwise(node));
}

bool slides_over_pixels(Value node) {
  const ir::Pool& pool = *node.as<ir::Pool>();
  const auto is_plain = [&](int axis) {
    const bool stands_still = pool.size[axis] == 1 && pool.window.stride[axis] == 1;
    const int padding = std::max(pool.window.before[axis], pool.window.after[axis]);
    return pool.window.dilation[axis] == 1 && padding < pool.size[axis] && (axis >= 2 || stands_still);
  };
  return is_float(node.dtype()) && (pool.kind == ReduceKind::kMax || pool.kind == ReduceKind::kSum) &&
         node.rank() >= 3 && node.rank() <= 4 && std::ranges::all_of(ir::all_axes(node.rank()), is_plain);
}

/// TOSA's average does not count padding.
bool has_pool(Value node) {
  const ir::Pool& pool = *node.as<ir::Pool>();
  const bool is_padded = std::ranges::max(pool.window.before) > 0 || std::ranges::max(pool.window.after) > 0;
  return slides_over_pixels(node) && (pool.kind == ReduceKind::kMax || (!is_padded && !is_half(node.dtype())));
}

bool has_reduction(Value node) {
  if (is_integer(node.dtype()))
    return size_of(node.dtype()) >= 4 && node.as<ir::Reduce>()->kind != ReduceKind::kProduct;
  return !is_half(node.dtype());
}

bool has_quantizer(Value node) {
  const bool is_quantize = node.is<ir::Quantize>();
  return (is_quantize ? node : node.input()).dtype() == DType::kI8 && node.input(2).dtype() == DType::kI8 &&
         (is_quantize ? node.input() : node).dtype() == DType::kF32 && node.input(1).dtype() == DType::kF32 &&
         ir::has_broadcast_scales(node);
}

bool is_legal(Value node) {
  if (node.is<ir::Convolution>()) return has_convolution(node);
  if (node.is<ir::Pool>()) return has_pool(node);
  if (node.is<ir::Reduce>()) return has_reduction(node);
  if (node.is<ir::MatMul>()) return is_float(node.dtype()) && !is_half(node.dtype());
  if (ir::is_quantize_or_dequantize(node.op())) return has_quantizer(node);
  if (const auto* slice = node.as<ir::Slice>()) return slice->step == 1;
  if (const auto* gather = node.as<ir::Gather>()) {
    return !gather->wraps && node.inputs().size() == 2 && node.dtype() != DType::kBool;
  }
  return !ir::is_composite(node.op()) && !node.is<ir::Scatter>() && !node.is<ir::Scan>() && !node.is<ir::ArgSort>();
}

std::string obstacle(Value node, bool has_dynamic_inputs) {
  if (node.is<ir::Input>() && !ir::is_static(node.shape())) {
    std::vector<std::string> names;
    for (const Expr size : node.shape()) {
      for (const sym::Atom* symbol : sym::symbols_in(size)) names.push_back(symbol->text + "=N");
    }
    return fmt::format("TOSA needs static sizes, and the input {} is {}; fix them with sizes={{...}} or --size {}",
                       in_quotes(node.as<ir::Input>()->name), node.type().str(), join(names, std::identity(), ","));
  }
  if (has_dynamic_inputs) return "";
  if (node.is<ir::Input>() && node.dtype() == DType::kF64)
    return "TOSA has no float64 inputs; convert the model with .float()";
  if (is_storage_type(node.dtype()) && is_integer(node.dtype()))
    return fmt::format("TOSA has no {}", name_of(node.dtype()));
  if (node.is<ir::Bitcast>()) return "TOSA cannot view a float as an integer, or an integer as a float";
  if (!node.is<ir::Input>() && std::ranges::count(node.shape(), 0) != 0) return "TOSA has no empty tensors";
  return writers::data_size_obstacle(node, "TOSA");
}

Value gather_rows(Rewriter& b, Value node) {
  if (!node.is<ir::Gather>()) return {};
  const ir::Arrays in = arrays_of(b, node.inputs());
  const int indexed = static_cast<int>(in.size()) - 1;
  const auto in_range = [&](int axis) { return clamp(in[axis + 1], 0, in[0].size(axis) - 1); };
  Array row = indexed == 1 ? in[1] : in_range(0);
  for (int axis = 1; axis < indexed; ++axis) row = row * in[0].size(axis) + in_range(axis);
  return gather(in[0].merge(0, indexed).cast(node.dtype() == DType::kBool ? DType::kI8 : node.dtype()), {row})
      .cast(node.dtype());
}

Value slice_by_reshaping(Rewriter& b, Value node) {
  const auto* op = node.as<ir::Slice>();
  if (op == nullptr) return {};
  const Array x = Array(b, node.input()).merge(op->axis + 1, node.rank() - op->axis - 1).merge(0, op->axis);
  const Expr span = op->length * op->step;
  const Array whole = pad(x, 1, 0, sym::max(op->start + span - x.size(1), 0)).slice(1, op->start, span);
  return whole.regroup(1, 1, {op->length, op->step}).slice(2, 0, 1).reshape(node.shape());
}

Value convolve_each_group(Rewriter& b, Value node) {
  const auto* op = node.as<ir::Convolution>();
  if (op == nullptr || op->groups == 1 || !is_float(node.dtype()) || node.rank() > 5) return {};
  ir::Arrays parts;
  for (int group = 0; group < op->groups; ++group) {
    std::vector<Value> operands = node.inputs();
    for (size_t i = 0; i < operands.size(); ++i) {
      const int axis = i == 0 ? 1 : 0;
      const Expr length = sym::floor_div(operands[i].size(axis), op->groups);
      const Value part = b.slice(operands[i], axis, group * length, length);
      const Value dequantized = operands[i].is<ir::Dequantize>() ? passes::as_dequantized(b, part) : Value();
      operands[i] = dequantized ? dequantized : part;
    }
    parts.emplace_back(b, b.emit(ir::Convolution{op->window}, operands));
  }
  return concat(parts, 1);
}

Value pad_before_pool(Rewriter& b, Value node) {
  if (!node.is<ir::Pool>() || !slides_over_pixels(node)) return {};
  ir::Pool op = *node.as<ir::Pool>();
  Array x = Array(b, node.input()).widened();
  for (const int axis : ir::all_axes(node.rank())) {
    x = pad(x, axis, std::exchange(op.window.before[axis], 0), std::exchange(op.window.after[axis], 0));
  }
  return b.cast(b.emit(op, {x}), node.dtype());
}

/// TOSA multiplies only matrices of floats and bytes, sums only int32, and has no product of integers.
Value reduce_integers(Rewriter& b, Value node) {
  if (!is_integer(node.dtype()) || (!node.is<ir::MatMul>() && !node.is<ir::Reduce>())) return {};
  const DType wide = size_of(node.dtype()) < 4 ? DType::kI32 : node.dtype();
  Array x = Array(b, node.input()).cast(wide);
  if (node.is<ir::MatMul>()) {
    const Array y = Array(b, node.input(1)).cast(wide);
    return (x.unsqueeze(-1) * (y.rank() > 2 ? y.unsqueeze(-3) : y)).sum({-2}).squeeze({-2}).cast(node.dtype());
  }
  const auto& [kind, axes] = *node.as<ir::Reduce>();
  if (kind != ReduceKind::kProduct) return x.reduce(kind, axes).cast(node.dtype());
  for (const int axis : axes) x = x.scan(kind, axis).slice(axis, x.size(axis) - 1, 1);
  return x.cast(node.dtype());
}

Value sum_floats_wide(Rewriter& b, Value node) {
  return node.is<ir::Reduce>() || node.is<ir::MatMul>() ? writers::accumulate_wide(b, node) : Value();
}

/// A consumer may add the terms of a sum one by one, so a long sum is made of short ones.
Value sum_in_blocks(Rewriter& b, Value node) {
  constexpr int64_t kBlock = 256;
  if (!writers::is_long_sum(node) || !ir::is_static(node.input().shape())) return {};
  Array x = Array(b, node.input()).widened();
  for (const int axis : node.as<ir::Reduce>()->axes) {
    while (x.size(axis).constant_term() > kBlock) {
      const Expr count = sym::ceil_div(x.size(axis), kBlock);
      x = pad(x, axis, 0, count * kBlock - x.size(axis))
              .regroup(axis, 1, {count, kBlock})
              .sum({axis + 1})
              .squeeze({axis + 1});
    }
    x = x.sum({axis});
  }
  return x.cast(node.dtype());
}

// The integer operators need each `Quantize` and `Dequantize` right beside the arithmetic, and views on the integers.
Value expose_integers(Rewriter& b, Value node) {
  std::vector<Value> operands = node.inputs();
  if (node.is<ir::Quantize>() && ir::is_view(node.input().op()) && ir::is_per_tensor(node) &&
      !ir::weight_beneath(node.input())) {
    const Value view = node.input();
    operands[0] = view.input();
    for (Value& parameter : std::span(operands).subspan(1))
      parameter = b.reshape(parameter, ir::Shape(view.input().rank(), 1));
    const Value quantize = b.emit(node.op(), operands);
    const Value earlier = expose_integers(b, quantize);
    return b.emit_from(view, {earlier ? earlier : quantize});
  }
  const bool computes =
      node.is<ir::Convolution>() || node.is<ir::MatMul>() || node.is<ir::Linear>() || node.is(BinaryKind::kAdd);
  if (!computes) return {};
  for (Value& operand : std::span(operands).first(2)) {
    const Value dequantized = operand.is<ir::RoundRows>() ? Value() : passes::as_dequantized(b, operand);
    if (dequantized) operand = dequantized;
  }
  return b.emit(node.op(), operands);
}

// MLIR's lowering starts a maximum at the lowest finite number, and so never gives minus infinity; and the reverse.
Value keep_special_extrema(Rewriter& b, Value node) {
  const auto* pool = node.as<ir::Pool>();
  const bool pools = pool != nullptr && pool->kind == ReduceKind::kMax && is_float(node.dtype()) &&
                     !(node.input().is(BinaryKind::kMax) && node.input().input(1).is<ir::Constant>()) &&
                     !passes::as_dequantized(b, node);
  const Value result = pools ? node : writers::keep_nan_in_extrema(b, node);
  if (!result) return {};
  const double identity = pools || node.as<ir::Reduce>()->kind == ReduceKind::kMax ? -ir::kInfinity : ir::kInfinity;
  const Array is_other = Array(b, node.input()) != identity;
  const Array has_other =
      pools ? Array(b, b.emit(node.op(), {is_other.cast(DType::kF32)})) > 0 : is_other.max(node.as<ir::Reduce>()->axes);
  return where(has_other, Array(b, result), identity);
}

// IREE skips some casts to bfloat16, so the number is rounded to 8 bits in float32 first, by Veltkamp's method.
Value round_before_cast(Rewriter& b, Value node) {
  if (!node.is<ir::Cast>() || node.dtype() != DType::kBF16) return {};
  const Array x = Array(b, node.input()).cast(DType::kF32);
  const Array scaled = x * 65536 + x;
  return where(abs(scaled) < ir::kInfinity, scaled - (scaled - x), x).cast(node.dtype());
}

Value with_float32_scale(Rewriter& b, Value node) {
  if (!ir::is_quantize_or_dequantize(node.op()) || node.input(1).dtype() == DType::kF32) return {};
  return b.emit(node.op(), {node.input(0), b.cast(node.input(1), DType::kF32), node.input(2)});
}

Value signed_integers(Rewriter& b, Value node) {
  return node.is<ir::Dequantize>() ? passes::with_integers_of(b, node, DType::kI8) : Value();
}

}  // namespace

passes::Target target(const ir::Graph& graph) {
  const bool is_dynamic = !ir::symbols_of(graph).empty();
  return {.name = "TOSA",
          .is_legal = is_legal,
          .lowerings = {with_float32_scale, writers::without_wrapping, gather_rows, slice_by_reshaping,
                        convolve_each_group, pad_before_pool, reduce_integers, sum_floats_wide,
                        writers::scatter_as_rows, writers::scatter_by_gathering, writers::scan_by_doubling,
                        writers::sort_in_parallel, writers::search_in_loop},
          .adjustments = {sum_in_blocks, writers::saturate_float8, writers::round_bfloat16, keep_special_extrema,
                          signed_integers},
          .absorptions = {expose_integers},
          .finishes = {round_before_cast},
          .obstacle = [is_dynamic](Value node) { return obstacle(node, is_dynamic); }};
}

}  // namespace lowbeam::mlir::tosa
