#pragma once

#include "writers/mlir/linalg/function.h"

namespace lowbeam::mlir::linalg {

/// A `Reduce` node, whose operand is `x`.
TensorValue reduce(Function& f, ir::Value node, TensorValue x);

/// The sum or the product of a `Reduce` node, whose operand only repeats this one element.
///
/// Where IREE 3.12 vectorizes a reduction of the same scalar throughout, it takes one step for a whole vector. So six
/// ones add up to 1 with AVX-512, which is how many numbers the median of six integers then finds.
TensorValue reduce_repeated(Function& f, ir::Value node, const TensorValue& element);

}  // namespace lowbeam::mlir::linalg
