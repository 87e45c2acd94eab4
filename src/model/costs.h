#pragma once

#include <vector>

#include "ir/graph.h"
#include "sym/bindings.h"

namespace lowbeam {

/// What a call takes, as formulas in the sizes.
struct Costs {
  /// Of the model's products, convolutions and attention, before any work is left out. A loop counts one turn.
  sym::Expr flops;
  /// The most that intermediate values and outputs hold at once in the CPU engine is the greatest of these.
  std::vector<sym::Expr> peak_bytes;

  static Costs of(const ir::Graph& imported);
};

/// A size that depends on data counts as the largest of the others, within its range.
int64_t estimate(sym::Expr formula, const sym::Bindings& sizes, const ir::Graph& graph);

}  // namespace lowbeam
