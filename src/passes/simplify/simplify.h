#pragma once

#include <vector>

#include "passes/rewrite.h"

namespace lowbeam::passes {

/// Folds constants, drops operations that change nothing, and gives views and products one spelling each, so that
/// later passes and back ends meet a model in the same form however it was written. No result changes by a bit.
ir::Graph simplify(const ir::Graph& graph);

void add_view_rules(std::vector<Rule>& rules);
void add_elementwise_rules(std::vector<Rule>& rules);
void add_matmul_rules(std::vector<Rule>& rules);

}  // namespace lowbeam::passes
