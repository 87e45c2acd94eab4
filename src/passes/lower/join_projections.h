#pragma once

#include "ir/graph.h"

namespace lowbeam::passes {

/// matmul(x, q), matmul(x, k), ... -> slices of matmul(x, concat(q, k, ...)), where the weights are each too small to
/// keep a GPU busy. `prepare_weights` then does the concat once.
ir::Graph join_projections(const ir::Graph& graph);

}  // namespace lowbeam::passes
