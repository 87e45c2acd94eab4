#pragma once

#include "ir/graph.h"

namespace lowbeam::passes {

/// For grouped-query attention, splits the head axis into one axis for the groups and one for the heads in a group.
/// Repeating the keys and values then becomes a broadcast, which an engine reads in place, instead of a copy. The
/// same goes for a mask that is repeated along a batch axis.
ir::Graph share_heads(const ir::Graph& graph);

}  // namespace lowbeam::passes
