// Lowerings of scans, sorts and scatters, for targets that lack them or support only one form.
#pragma once

#include "passes/rewrite.h"

namespace lowbeam::writers {

/// Whether the node scatters rows of a matrix, by one vector of indices that do not wrap.
bool scatters_rows(ir::Value node);

/// Rewrites any other scatter as a scatter of rows.
ir::Value scatter_as_rows(passes::Rewriter& b, ir::Value node);

/// Lowers a scatter of rows by comparing every row's position with every index.
ir::Value scatter_by_comparing(passes::Rewriter& b, ir::Value node);

/// A Hillis-Steele scan: each pass doubles the number of elements that a result covers.
ir::Value scan_by_doubling(passes::Rewriter& b, ir::Value node);

/// A rank sort: counts, for each element, the elements that come before it.
ir::Value sort_by_counting(passes::Rewriter& b, ir::Value node);

}  // namespace lowbeam::writers
