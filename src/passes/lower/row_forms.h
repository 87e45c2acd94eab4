// Engines reduce, scan and sort only along the last axis and in the compute type. These rules put nodes in that form.
#pragma once

#include "passes/rewrite.h"

namespace lowbeam::passes {

/// False for a reduction, scan, sort or combining scatter that needs one of the next two rules.
bool has_row_form(Value node);

/// Rewrites a scan, sort or scatter to run in the compute type, with casts around it.
Value in_compute_type(Rewriter& b, Value node);

/// Rewrites any reduction as one over the last axis, by moving the reduced axes there and merging them.
Value reduce_rows(Rewriter& b, Value node);

/// matmul(x, y) -> sum(x[..., :, None, :] * y.mT[..., None, :, :]), which fuses into one pass that stores no products.
Value multiply_and_sum(Rewriter& b, Value node);

}  // namespace lowbeam::passes
