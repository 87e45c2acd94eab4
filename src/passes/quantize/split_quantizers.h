#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace lowbeam::passes {

/// How some weights are made from others: integers, scales and zeros from a float weight.
struct Recipe {
  /// Each input is named after the weight that it takes.
  ir::Graph graph;
  /// One for each output.
  std::vector<std::string> names;
};

struct SplitQuantizers {
  ir::Graph graph;
  std::vector<Recipe> recipes;
};

/// Replaces each quantization of a weight, and what else is computed from that weight, by new weights. So the float one
/// is no longer needed. `taken` has names that the new ones must avoid.
SplitQuantizers split_quantizers(const ir::Graph& graph, const ir::Weights& taken);

}  // namespace lowbeam::passes
