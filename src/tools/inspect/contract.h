#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace lowbeam::inspect {

/// What a graph asks of the sizes of its inputs.
struct Contract {
  struct Size {
    std::string name;
    /// As narrow as the requirements make it.
    sym::Range range;
    /// "1 to 512, even"
    std::string words;
  };

  std::vector<Size> sizes;
  /// Those that the sizes' own words do not cover.
  std::vector<ir::Requirement> relations;

  static Contract of(const ir::Graph& graph);
};

}  // namespace lowbeam::inspect
