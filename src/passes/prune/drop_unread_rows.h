#pragma once

#include "ir/graph.h"

namespace lowbeam::passes {

/// Slice pushdown: if all users of a value read the same slice of it, computes only that slice, and propagates this to
/// its operands. The last layer of a classifier that reads one token then needs the other tokens only as keys and
/// values.
///
/// Graphs with loops or data-dependent sizes are left unchanged.
ir::Graph drop_unread_rows(const ir::Graph& graph);

}  // namespace lowbeam::passes
