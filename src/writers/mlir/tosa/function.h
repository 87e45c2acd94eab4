#pragma once

#include <optional>

#include "writers/mlir/generic_function.h"
#include "writers/mlir/module.h"

namespace lowbeam::mlir::tosa {

/// The dtype that stands for one that TOSA lacks: int32 for int64, float32 for float64, and int8 for the bits of uint8.
DType stand_in(DType dtype);

/// Whether each filter of a grouped convolution reads one channel.
inline bool is_depthwise(ir::Value node) {
  return node.as<ir::Convolution>()->groups > 1 && node.input(1).size(1) == 1;
}

/// The zero points of the two operands of an integer matmul or convolution.
struct ZeroPoints {
  int input = 0;
  int weight = 0;
};

/// TOSA's operators, on values that have TOSA's own dtypes.
class Function : public GenericFunction {
 public:
  explicit Function(Module& module);

  Ssa constant(const std::string& name, const Tensor& data);
  /// A constant of this rank, which broadcasts.
  Ssa scalar(Scalar value, size_t rank);
  Ssa like(const Ssa& x, double value) { return scalar({x.dtype(), value}, x.shape().size()); }

  /// The operands broadcast. The result has the dtype of the last one, unless another is given.
  Ssa elementwise(std::string_view name, const Ssas& operands, std::optional<DType> dtype = std::nullopt);
  Ssa multiply(const Ssa& a, const Ssa& b);
  Ssa negate(const Ssa& x);
  /// TOSA's own conversion, which rounds a float to the nearest integer and saturates.
  Ssa cast(const Ssa& x, DType dtype);
  Ssa clamp(const Ssa& x, int64_t low, int64_t high);

  Ssa reshape(const Ssa& x, const ir::Shape& shape);
  Ssa transpose(const Ssa& x, const ir::Axes& order);
  Ssa broadcast(const Ssa& x, const ir::Shape& shape);
  Ssa slice(const Ssa& x, int axis, int64_t start, int64_t length);
  Ssa reduce(ReduceKind kind, Ssa x, const ir::Axes& axes);

  /// As `ir::MatMul`. Bytes give int32.
  Ssa matmul(const Ssa& a, const Ssa& b, ZeroPoints zeros = {});
  /// The input and the result have their channels last, and the filters are in `filter_order`. Bytes give int32.
  Ssa convolve(ir::Value node, const Ssa& x, const Ssa& filters, const Ssa& bias, ZeroPoints zeros = {});
  static ir::Axes filter_order(ir::Value convolution);
  /// The operand and the result have their channels last. A sum comes out as the window's average.
  Ssa pool(ir::Value node, const Ssa& x);

 private:
  Ssa sizes(const ir::Shape& shape);
  /// Sliding operators take two spatial axes or three, and no element that their last window does not reach. This crops
  /// `x` or gives it another axis, and returns the attributes that place the windows.
  std::string fit_windows(Ssa& x, ir::Sliding window, ir::Axes size, bool has_dilation);
  Ssa zero_point(DType dtype, int value) { return scalar({dtype, value}, 1); }

  Module& module_;
};

}  // namespace lowbeam::mlir::tosa
