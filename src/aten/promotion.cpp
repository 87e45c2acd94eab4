#include "aten/promotion.h"

#include <algorithm>
#include <array>

#include "aten/dims.h"

namespace lowbeam::aten {
namespace {

int kind_rank(DType dtype) { return static_cast<int>(dtype != DType::kBool) + static_cast<int>(is_float(dtype)); }

}  // namespace

DType promote(DType first, DType second) {
  if (kind_rank(first) != kind_rank(second)) return kind_rank(first) > kind_rank(second) ? first : second;
  const auto [low, high] = std::minmax(first, second);
  if (low == DType::kU8 && high == DType::kI8) return DType::kI16;
  if (low == DType::kF16 && high == DType::kBF16) return DType::kF32;
  return high;
}

DType result_type(const std::vector<Operand>& operands) {
  DType with_axes = DType::kBool;
  DType without_axes = DType::kBool;
  DType numbers = DType::kBool;
  for (const auto& [value, is_number] : operands) {
    if (is_number) {
      numbers = promote(numbers, is_float(value.dtype()) ? DType::kF32 : value.dtype());
    } else {
      DType& tensors = value.rank() > 0 ? with_axes : without_axes;
      tensors = promote(tensors, value.dtype());
    }
  }
  const std::array candidates = {with_axes, without_axes, numbers};
  return *std::ranges::max_element(candidates, {}, kind_rank);  // the first of the highest kind
}

DType promoted_type(Promotion promotion, const std::vector<Operand>& operands) {
  if (promotion == Promotion::kWiden) return operands.empty() ? DType::kF32 : operands.front().value.dtype();
  return promotion == Promotion::kFloat ? float_type(result_type(operands)) : result_type(operands);
}

std::vector<Value> unify(Builder& b, const std::vector<Operand>& operands, DType dtype) {
  Shape shape;
  for (const Operand& operand : operands) shape = broadcast_shape(shape, operand.value.shape());
  std::vector<Value> values;
  values.reserve(operands.size());
  for (const Operand& operand : operands) values.push_back(broadcast_to(b, b.cast(operand.value, dtype), shape));
  return values;
}

Value combine(Builder& b, BinaryKind kind, Operand left, Operand right, DType dtype) {
  return b.emit(ir::Binary{kind}, unify(b, {left, right}, dtype));
}

Value where(Builder& b, Value condition, Operand yes, Operand no, DType dtype) {
  const std::vector<Value> choices = unify(b, {yes, no}, dtype);
  const Shape shape = broadcast_shape(choices[0].shape(), condition.shape());
  condition = broadcast_to(b, b.cast(condition, DType::kBool), shape);
  return b.emit(ir::Select{}, {condition, b.broadcast(choices[0], shape), b.broadcast(choices[1], shape)});
}

}  // namespace lowbeam::aten
