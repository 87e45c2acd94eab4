#pragma once

#include "ir/graph.h"

namespace lowbeam::passes {

/// A weight that every call clamps in place, as a binary network's are, is imported as state. If its limits are fixed
/// and nothing reads it unclamped, all calls see the same values, and this makes it a weight again.
ir::Graph settle_clamped_weights(const ir::Graph& graph);

}  // namespace lowbeam::passes
