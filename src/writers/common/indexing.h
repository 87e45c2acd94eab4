// Lowerings of scatters and gathers, for targets that lack them or support only one form.
#pragma once

#include "passes/rewrite.h"

namespace lowbeam::writers {

/// Whether the node scatters rows of a matrix, by one vector of indices that do not wrap.
bool scatters_rows(ir::Value node);

/// Rewrites any other scatter as a scatter of rows.
ir::Value scatter_as_rows(passes::Rewriter& b, ir::Value node);

/// Lowers a scatter of rows to gathers. Few rows or few updates are all compared with each other. Otherwise the updates
/// are sorted, and each row searches for its own.
ir::Value scatter_by_gathering(passes::Rewriter& b, ir::Value node);

/// Rewrites a gather or a scatter whose negative indices count from the end as one that has none.
ir::Value without_wrapping(passes::Rewriter& b, ir::Value node);

}  // namespace lowbeam::writers
