// PyTorch's type promotion, made explicit.
#pragma once

#include <span>
#include <vector>

#include "aten/item.h"

namespace lowbeam::aten {

/// `torch.promote_types`
DType promote(DType first, DType second);

/// `torch.result_type`: within one kind (bool, integer, float), tensors with axes outrank those without, which
/// outrank Python numbers.
DType result_type(const std::vector<Operand>& operands);

/// What a function that is only defined on floats computes in.
inline DType float_type(DType dtype) { return is_float(dtype) ? dtype : DType::kF32; }

/// What is done to a rule's tensors before it gets them. In all but the first case half precision becomes float32,
/// and the results are rounded back once, as in PyTorch's kernels.
enum class Promotion : uint8_t {
  kNone,
  /// Only that. The results get the dtype of the first tensor.
  kWiden,
  /// The tensors, and numbers given as `self` or `other`, become tensors of their `result_type`.
  kCommon,
  /// The same, but integers become floats.
  kFloat,
};

DType promoted_type(Promotion promotion, const std::vector<Operand>& operands);

/// The operands cast to `dtype` and broadcast to one shape.
std::vector<Value> unify(Builder& b, const std::vector<Operand>& operands, DType dtype);

/// Casts, broadcasts and applies.
Value combine(Builder& b, BinaryKind kind, Operand left, Operand right, DType dtype);
inline Value combine(Builder& b, BinaryKind kind, Operand left, Operand right) {
  return combine(b, kind, left, right, result_type({left, right}));
}

/// `torch.where`
Value where(Builder& b, Value condition, Operand yes, Operand no, DType dtype);

}  // namespace lowbeam::aten
