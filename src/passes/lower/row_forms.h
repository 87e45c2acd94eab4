// Engines reduce, scan and sort along the last axis, and in the compute type. These rules bring nodes to that form.
#pragma once

#include "passes/rewrite.h"

namespace lowbeam::passes {

/// False for a reduction, scan, sort or combining scatter that needs one of the next two rules.
bool has_row_form(Value node);

/// A scan, sort or scatter, between casts.
Value in_compute_type(Rewriter& b, Value node);

/// Any reduction is one over the last axis, once the reduced axes are moved there and merged.
Value reduce_rows(Rewriter& b, Value node);

/// matmul(x, y) -> sum(x[..., :, None, :] * y.mT[..., None, :, :]), which fuses into one pass that stores no products.
Value multiply_and_sum(Rewriter& b, Value node);

}  // namespace lowbeam::passes
