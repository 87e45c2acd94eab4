#pragma once

#include "writers/common/size_emitter.h"
#include "writers/mlir/generic_function.h"

namespace lowbeam::mlir::stablehlo {

/// StableHLO's small operations. Where one has a static and a dynamic form, the sizes decide. Sizes are emitted as
/// `tensor<i64>`, and their checks as the shape assertions that refinement evaluates.
class Function : public GenericFunction, public writers::SizeEmitter<Ssa> {
 public:
  explicit Function(const writers::Program& program);

  const Ssas& inputs() const { return inputs_; }

  /// `elements` is a `dense<...>` attribute.
  Ssa literal(const std::string& elements, const ir::Type& type);
  Ssa scalar(Scalar value);
  Ssa filled(Scalar value, const ir::Shape& shape) { return broadcast(scalar(value), shape); }
  /// The sizes as a vector.
  Ssa sizes(const ir::Shape& shape);
  Ssa iota(const ir::Shape& shape, int axis);

  Ssa binary(BinaryKind kind, const Ssa& a, const Ssa& b);
  Ssa convert(const Ssa& x, DType dtype);

  Ssa reshape(const Ssa& x, const ir::Shape& shape);
  /// `x` has rank 0, or the rank of the shape.
  Ssa broadcast(const Ssa& x, const ir::Shape& shape);
  Ssa slice(const Ssa& x, const ir::Slice& slice);
  Ssa concatenate(const Ssas& parts, int axis, const ir::Type& type);

 private:
  Ssa constant(int64_t value) override { return scalar({DType::kI64, value}); }
  Ssa size_of_input(size_t input, size_t axis) override;
  Ssa apply(BinaryKind kind, const Ssa& a, const Ssa& b) override;
  void require(const Ssa& condition, const ir::Origin& source, const std::string& message) override;

  Ssas inputs_;
};

}  // namespace lowbeam::mlir::stablehlo
