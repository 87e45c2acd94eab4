// Searches and sorts, with their loops inside the body of a `linalg.generic`. IREE runs those as plain machine code,
// where it miscompiles some loops around whole tensors of dynamic size.
#pragma once

#include "writers/mlir/linalg/function.h"

namespace lowbeam::mlir::linalg {

/// A binary search for one value, in a body whose first loops pick the row of `sorted`. `length`, that of a row, and
/// the result are `i64`.
std::string search(Function& f, const ir::SearchSorted& op, const TensorValue& sorted, const std::string& length,
                   const std::string& value);

/// The positions of all of each row's elements in sorted order. It is a merge sort, with a pass for each doubling up to
/// the greatest length that a row may have. In each pass, every result finds its element by a binary search.
TensorValue merge_sort(Function& f, const TensorValue& keys, bool descending);

}  // namespace lowbeam::mlir::linalg
