#include "passes/lower/float8_weights.h"

#include "ir/array.h"
#include "ir/quantization.h"
#include "passes/match.h"

namespace lowbeam::passes {
namespace {

using ir::Array;

/// A float8 weight, and the float32 that multiplies or divides it, with size 1 where it is broadcast.
struct ScaledWeight {
  Value weight;
  Value scale{};
  BinaryKind scaling = BinaryKind::kMul;
};

std::optional<ScaledWeight> as_scaled_weight(Rewriter& b, Value value, int steps_left = 6) {
  if (steps_left == 0) return std::nullopt;
  if (is_float8(value.dtype())) return ir::weight_beneath(value) ? std::optional(ScaledWeight{value}) : std::nullopt;
  const bool scales = value.is(BinaryKind::kMul) || value.is(BinaryKind::kDiv);
  if (!is_float(value.dtype()) || (!scales && !value.is<ir::Cast>() && !value.is<ir::Permute>())) return std::nullopt;
  std::optional<ScaledWeight> found = as_scaled_weight(b, value.input(), steps_left - 1);
  if (!found) return std::nullopt;
  if (value.is<ir::Permute>()) {
    found->weight = b.emit(value.op(), {found->weight});
    if (found->scale) found->scale = b.emit(value.op(), {found->scale});
  } else if (scales) {
    if (found->scale) return std::nullopt;
    const auto* constant = value.input(1).as<ir::Constant>();
    const Value scale = constant != nullptr ? b.constant(constant->value, ir::Shape(value.rank(), 1)) : value.input(1);
    *found = {found->weight, b.cast(unbroadcast(scale), DType::kF32), value.as<ir::Binary>()->kind};
  }
  return found;
}

}  // namespace

Value multiply_by_float8(Rewriter& b, Value node) {
  if ((!node.is<ir::MatMul>() && !node.is<ir::Linear>()) || compute_type(node.dtype()) != DType::kF32) return {};
  const std::optional<ScaledWeight> right = as_scaled_weight(b, node.input(1));
  if (!right || right->weight.rank() != 2 || (right->scale && right->scale.size(0) != 1)) return {};
  Array result(b, b.emit(ir::MatMul{DType::kF32}, {b.widen(node.input(0)), right->weight}));
  if (right->scale) result = Array::binary(right->scaling, result, Array(b, right->scale).flatten());
  if (node.is<ir::Linear>()) result = result + Array(b, node.input(2)).widened();
  return result.cast(node.dtype());
}

Value look_up_float8(Rewriter& b, Value node) {
  if (!node.is<ir::Gather>() || !node.input().is<ir::Cast>() || !is_float8(node.input().input().dtype())) return {};
  std::vector<Value> inputs = node.inputs();
  inputs[0] = inputs[0].input();
  return b.cast(b.emit(node.op(), inputs), node.dtype());
}

}  // namespace lowbeam::passes
