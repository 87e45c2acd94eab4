#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace lowbeam::passes {

/// A graph that derives new weights from existing ones: the integers, scales and zero points of a float weight.
struct Recipe {
  /// Each input is named after the weight that it takes.
  ir::Graph graph;
  /// The name of the new weight that each output becomes.
  std::vector<std::string> names;
};

struct SplitQuantizers {
  ir::Graph graph;
  std::vector<Recipe> recipes;
};

/// Replaces each quantization of a weight, and anything else computed from that weight, by new weights, so that the
/// float weight is no longer needed. The new weights avoid the names in `taken`.
SplitQuantizers split_quantizers(const ir::Graph& graph, const ir::Weights& taken);

}  // namespace lowbeam::passes
