#pragma once

#include "ir/graph.h"

namespace lowbeam::passes {

/// Some decoders count their tokens themselves, with `arange(T)` or `table[:T]`. For a whole sequence that gives the
/// positions, which are the graph's second input. This makes them read that input instead.
ir::Graph read_positions(const ir::Graph& decoder);

}  // namespace lowbeam::passes
