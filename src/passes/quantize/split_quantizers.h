#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace lowbeam::passes {

/// A graph that derives new weights from existing ones: the integers, scales and zero points of a float weight.
struct Recipe {
  /// Each input is named after the weight that it takes.
  ir::Graph graph;
  /// The names of the new weights.
  std::vector<std::string> names;
  /// Unless this is 0, the first output is a float weight, which a search rounds to so many bits in groups of its last
  /// axis. That gives three new weights: the integers, the scales and the zero points. Any other output is a new weight
  /// itself.
  int searched_bits = 0;

  /// The types of the new weights. Throws if the graph does not suit a search.
  std::vector<ir::Type> types() const;
};

/// "source.part", with a number after it if that is taken.
std::string unused_name(const std::string& source, std::string_view part, const ir::Weights& taken);

struct SplitQuantizers {
  ir::Graph graph;
  std::vector<Recipe> recipes;
};

/// Replaces each quantization of a weight, and anything else computed from that weight, by new weights, so that the
/// float weight is no longer needed. The new weights avoid the names in `taken`.
SplitQuantizers split_quantizers(const ir::Graph& graph, const ir::Weights& taken);

}  // namespace lowbeam::passes
