#pragma once

#include <vector>

#include "ir/graph.h"
#include "sym/bindings.h"

namespace lowbeam {

/// What a call takes, as formulas in the sizes.
struct Costs {
  /// The FLOPs of the matmuls, convolutions and attention, before any work is pruned. A loop counts as one iteration.
  sym::Expr flops;
  /// The peak memory of intermediate values and outputs in the CPU engine is the greatest of these formulas.
  std::vector<sym::Expr> peak_bytes;

  static Costs of(const ir::Graph& imported);
};

/// Evaluates a formula roughly. A size that depends on data counts as the largest of the others, within its range.
int64_t estimate(sym::Expr formula, const sym::Bindings& sizes, const ir::Graph& graph);

}  // namespace lowbeam
