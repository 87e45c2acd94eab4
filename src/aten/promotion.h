// PyTorch's type promotion, made explicit.
#pragma once

#include <span>
#include <vector>

#include "aten/item.h"

namespace lowbeam::aten {

/// `torch.promote_types`
DType promote(DType first, DType second);

/// `torch.result_type`. Within one category (bool, integer, float), tensors with axes outrank tensors of rank 0, which
/// outrank Python numbers.
DType result_type(const std::vector<Operand>& operands);

/// The dtype in which a floating-point function computes on `dtype`.
inline DType float_type(DType dtype) { return is_float(dtype) ? dtype : DType::kF32; }

/// How a rule's arguments are cast before it runs. Except with `kNone`, half precision is computed in float32 and the
/// results are rounded back once, as in PyTorch's kernels.
enum class Promotion : uint8_t {
  kNone,
  /// Only widens half precision. The results are rounded to the dtype of the first tensor.
  kWiden,
  /// Casts the tensors, and any number passed as `self` or `other`, to tensors of their `result_type`.
  kCommon,
  /// Like `kCommon`, but integers and bools are promoted to float32.
  kFloat,
};

DType promoted_type(Promotion promotion, const std::vector<Operand>& operands);

/// The operands cast to `dtype` and broadcast to one shape.
std::vector<Value> unify(Builder& b, const std::vector<Operand>& operands, DType dtype);

/// A binary operation on operands that are first cast to `dtype` and broadcast.
Value combine(Builder& b, BinaryKind kind, Operand left, Operand right, DType dtype);
inline Value combine(Builder& b, BinaryKind kind, Operand left, Operand right) {
  return combine(b, kind, left, right, result_type({left, right}));
}

/// `torch.where`
Value where(Builder& b, Value condition, Operand yes, Operand no, DType dtype);

}  // namespace lowbeam::aten
