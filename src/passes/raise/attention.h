#pragma once

#include "ir/graph.h"

namespace lowbeam::passes {

/// Turns `softmax(q @ k + masks) @ v` into an `Attention` node, wherever the scale and the masks are applied, provided
/// that nothing else reads the scores. It expects a simplified graph.
ir::Graph raise_attention(const ir::Graph& graph);

}  // namespace lowbeam::passes
