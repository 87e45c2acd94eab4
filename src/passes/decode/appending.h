// transformers extends its cache by `cache = cat([cache, new])`, which copies all of it for every token.
#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace lowbeam::passes {

/// An output that is an input with more elements after it along one axis. Nothing else reads that input.
struct Append {
  size_t input;
  size_t output;
  int axis;
};

/// Those whose input is among the candidates, in the order of the inputs.
std::vector<Append> find_appends(const ir::Graph& graph, std::span<const size_t> candidates);

/// Each of those inputs becomes a buffer with room to spare along its axis, into which the graph writes the new
/// elements. Its output becomes empty. The graph gets a first input for each, of shape [elements in use, 0].
ir::Graph append_in_place(const ir::Graph& graph, std::span<const Append> appends);

}  // namespace lowbeam::passes
