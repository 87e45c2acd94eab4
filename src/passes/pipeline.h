#pragma once

#include "passes/lower/legalize.h"
#include "passes/lower/prepare_weights.h"

namespace lowbeam::passes {

struct Pass {
  std::string_view name;
  std::function<ir::Graph(const ir::Graph&)> apply;

  /// Runs the pass and verifies its result. The input is a valid graph, so any error is reported as a lowbeam bug.
  ir::Graph operator()(const ir::Graph& graph) const;
};

/// Runs the target-independent passes, which put a model in canonical form without changing what it computes.
ir::Graph canonical(const ir::Graph& imported);

/// The passes that `optimize` runs, in order.
std::vector<Pass> pipeline(const Target& target);

/// Optimizes an imported graph, and lowers it to operations that the target can run.
ir::Graph optimize(const ir::Graph& imported, const Target& target);

/// Optimizes the graph, and then splits off what depends only on weights. A plan or a file is made from the result.
PreparedGraph optimize_and_prepare(const ir::Graph& imported, const Target& target, Folding folding = Folding::kLight);

}  // namespace lowbeam::passes
