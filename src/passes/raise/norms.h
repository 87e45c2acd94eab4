#pragma once

#include "ir/graph.h"

namespace lowbeam::passes {

/// Turns RMS and layer norms that are written out over the last axis into `Norm` nodes. It expects a simplified graph.
ir::Graph raise_norms(const ir::Graph& graph);

}  // namespace lowbeam::passes
