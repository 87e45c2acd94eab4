#pragma once

#include <string>
#include <vector>

#include "writers/onnx/export.h"
#include "writers/onnx/sizes.h"

namespace lowbeam::onnx {

/// Adds nodes in dtypes that the runtime has kernels for, with casts around them if those differ from the model's.
class Arithmetic {
 public:
  Arithmetic(Graph& graph, Sizes& sizes, Runtime runtime) : graph_(graph), sizes_(sizes), runtime_(runtime) {}

  /// The dtype in which the runtime can do arithmetic on `dtype`. Casting the result back rounds or wraps it.
  DType supported_type(DType dtype) const;

  Id cast(Id x, DType from, DType to);
  std::vector<Id> cast_all(std::vector<Id> ids, DType from, DType to);
  /// Adds an operator whose operands and result all have this dtype.
  Id compute(const std::string& op, const std::vector<Id>& operands, DType dtype,
             std::vector<Attribute> attributes = {});

  Id scalar(Scalar value) { return graph_.constant(Tensor::filled(value, {})); }
  Id filled(Scalar value, ir::Expr length);
  Id expanded(Id x, DType dtype, const ir::Shape& shape);

 private:
  Graph& graph_;
  Sizes& sizes_;
  Runtime runtime_;
};

}  // namespace lowbeam::onnx
