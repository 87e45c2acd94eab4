#pragma once

#include "ir/graph.h"

namespace lowbeam::passes {

/// Where all readers of a value take the same slice of it, computes just that slice, and so on backwards. The last
/// layer of a classifier that reads one token then needs the other tokens only as keys and values.
///
/// A graph with loops or with sizes that depend on data is left as it is.
ir::Graph drop_unread_rows(const ir::Graph& graph);

}  // namespace lowbeam::passes
