#pragma once

#include "passes/lower/legalize.h"

namespace lowbeam::passes {

struct Pass {
  std::string_view name;
  std::function<ir::Graph(const ir::Graph&)> apply;

  /// Also verifies the result. A pass is given a valid graph, so whatever goes wrong in it is not the user's doing.
  ir::Graph operator()(const ir::Graph& graph) const;
};

/// Gives a model one form, however it was written, and changes nothing of its work.
ir::Graph canonical(const ir::Graph& imported);

/// All that `optimize` does, in order.
std::vector<Pass> pipeline(const Target& target);

/// From an imported graph to one that holds only what the target can run.
ir::Graph optimize(const ir::Graph& imported, const Target& target);

}  // namespace lowbeam::passes
