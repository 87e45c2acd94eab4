#pragma once

#include "ir/graph.h"

namespace lowbeam::passes {

/// Where a group of query heads shares its keys and values, gives attention an axis for the groups and one for the
/// heads of each. The repeats are then a broadcast, which an engine reads in place, and no longer a copy.
ir::Graph share_heads(const ir::Graph& graph);

}  // namespace lowbeam::passes
