#pragma once

#include "ir/graph.h"

namespace lowbeam::passes {

/// Where a concat starts with all the parts of an earlier one, as in a densely connected network, it takes the earlier
/// result in their place. An engine can then keep both in one buffer, and copy no part again.
ir::Graph extend_concats(const ir::Graph& graph);

}  // namespace lowbeam::passes
