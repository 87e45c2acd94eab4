#include "passes/simplify/simplify.h"

namespace lowbeam::passes {

ir::Graph simplify(const ir::Graph& graph) {
  std::vector<Rule> rules;
  add_view_rules(rules);
  add_elementwise_rules(rules);
  add_matmul_rules(rules);
  return rewrite(graph, rules);
}

}  // namespace lowbeam::passes
