#pragma once

#include "writers/mlir/linalg/function.h"

namespace lowbeam::mlir::linalg {

/// A binary search for one value, as a loop in the body of a `linalg.generic` whose first loops pick the row of
/// `sorted`. `length`, that of a row, and the result are `i64`.
std::string search(Function& f, const ir::SearchSorted& op, const TensorValue& sorted, const std::string& length,
                   const std::string& value);

}  // namespace lowbeam::mlir::linalg
