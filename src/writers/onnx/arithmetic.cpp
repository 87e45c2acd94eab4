#include "writers/onnx/arithmetic.h"

namespace lowbeam::onnx {

Id Arithmetic::filled(Scalar value, ir::Expr length) {
  return length.is_constant() ? graph_.constant(Tensor::filled(value, {length.constant_term()}))
                              : expanded(scalar(value), value.dtype(), {length});
}

Id Arithmetic::expanded(Id x, DType dtype, const ir::Shape& shape) {
  const DType wide = is_in_numpy(dtype) ? dtype : supported_type(dtype);
  return shape.empty() ? x : cast(graph_.node("Expand", {cast(x, dtype, wide), sizes_.shape(shape)}), wide, dtype);
}

Id Arithmetic::cast(Id x, DType from, DType to) {
  if (from == to) return x;
  // Runtimes cast between float8 and float32, and only some of the other types.
  if ((is_float8(from) && !is_float(to)) || (is_float8(to) && from != DType::kF32)) {
    return cast(cast(x, from, DType::kF32), DType::kF32, to);
  }
  std::vector<Attribute> attributes = {{"to", element_type(to)}};
  if (to == DType::kF8E5M2) attributes.push_back({"saturate", 0});
  return graph_.node("Cast", {x}, attributes);
}

std::vector<Id> Arithmetic::cast_all(std::vector<Id> ids, DType from, DType to) {
  for (Id& id : ids) id = cast(id, from, to);
  return ids;
}

DType Arithmetic::supported_type(DType dtype) const {
  if (is_float8(dtype) || (dtype == DType::kBF16 && runtime_ != Runtime::kTensorRt)) return DType::kF32;
  return dtype < DType::kI32 ? DType::kI32 : dtype;
}

Id Arithmetic::compute(const std::string& op, const std::vector<Id>& operands, DType dtype,
                       std::vector<Attribute> attributes) {
  DType wide = supported_type(dtype);
  if (wide == DType::kBF16 &&
      (op == "Sin" || op == "Cos" || op == "Tan" || op == "Atan" || op == "Conv" || op == "MaxPool" || op == "Round" ||
       op == "ConvTranspose" || op == "InstanceNormalization" || op == "GridSample")) {
    wide = DType::kF32;  // before opset 22
  }
  return cast(graph_.node(op, cast_all(operands, dtype, wide), std::move(attributes)), wide, dtype);
}

}  // namespace lowbeam::onnx
