#pragma once

#include "ir/graph.h"

namespace lowbeam::passes {

/// Tries to prove that, but for `CausalAttention`, the graph treats each token alone: its results depend on no other
/// token, on no token's place in the call, and not on their number. Every input is a vector with an element for each.
///
/// Returns the first node on the way to an output for which that cannot be proved, or null if the proof holds.
ir::Value find_token_mixing(const ir::Graph& graph);

}  // namespace lowbeam::passes
