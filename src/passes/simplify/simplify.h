#pragma once

#include <vector>

#include "passes/rewrite.h"

namespace lowbeam::passes {

/// Folds constants, removes no-ops, and puts views and matmuls in canonical form, so that later passes and backends see
/// the same graph however a model was written. Results stay bit-identical.
ir::Graph simplify(const ir::Graph& graph);

void add_view_rules(std::vector<Rule>& rules);
void add_elementwise_rules(std::vector<Rule>& rules);
void add_matmul_rules(std::vector<Rule>& rules);

}  // namespace lowbeam::passes
