// The elementwise operations, on the single elements inside a `linalg.generic`.
#pragma once

#include <string>

#include "writers/mlir/linalg/function.h"

namespace lowbeam::mlir::linalg {

std::string scalar_constant(Function& f, Scalar value);
std::string scalar_cast(Function& f, const std::string& x, DType from, DType to);
std::string scalar_unary(Function& f, UnaryKind kind, const std::string& x, DType dtype);
/// One step of a reduction.
std::string scalar_step(Function& f, ReduceKind kind, const std::string& x, const std::string& total, DType dtype);
std::string scalar_binary(Function& f, BinaryKind kind, const std::string& a, const std::string& b, DType dtype);

}  // namespace lowbeam::mlir::linalg
