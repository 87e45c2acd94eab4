#pragma once

#include "ir/graph.h"

namespace lowbeam::passes {

/// Tries to prove that the graph treats each row alone: its results depend on no other row, on no row's place in the
/// call, and not on their number. A row is an index along the first axis, which must have one and the same symbol for
/// its size in every input. So it is a sample of a batch, or a token of a decoder, whose `CausalAttention` is exempt.
///
/// Returns the first node on the way to an output for which that cannot be proved, or null if the proof holds.
ir::Value find_row_mixing(const ir::Graph& graph);

}  // namespace lowbeam::passes
