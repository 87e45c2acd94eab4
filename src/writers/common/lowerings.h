// Scans, sorts and scatters for targets that lack them, or have them in one form only.
#pragma once

#include "passes/rewrite.h"

namespace lowbeam::writers {

/// Whether the node scatters rows of a matrix, by one vector of indices that do not wrap.
bool scatters_rows(ir::Value node);

/// Any other scatter, in that form.
ir::Value scatter_as_rows(passes::Rewriter& b, ir::Value node);

/// A scatter of rows, by comparing every row's position with every index.
ir::Value scatter_by_comparing(passes::Rewriter& b, ir::Value node);

/// By passes that each double the stretch that an element sums up.
ir::Value scan_by_doubling(passes::Rewriter& b, ir::Value node);

/// By counting, for each element, those that come before it.
ir::Value sort_by_counting(passes::Rewriter& b, ir::Value node);

}  // namespace lowbeam::writers
