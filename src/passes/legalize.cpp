#include "passes/legalize.h"

#include "base/error.h"
#include "ir/definitions.h"

namespace lowbeam::passes {

ir::Graph legalize(const ir::Graph& graph, const Target& target) {
  const Rule lower = [&](Rewriter& b, Value node) {
    if (target.is_legal(node)) return Value();
    for (const Rule& lowering : target.lowerings) {
      if (const Value lowered = lowering(b, node)) return lowered;
    }
    return ir::is_composite(node.op()) ? ir::expand(b, node) : Value();
  };
  return rewrite(graph, {&lower, 1});
}

void check_legal(const ir::Graph& graph, const Target& target) {
  for (const Value node : graph.nodes) {
    if (target.is_legal(node)) continue;
    fail("{}: the {} target cannot run {} on {}", node.origin().str(), target.name, ir::name_of(node.op()),
         node.type().str());
  }
}

}  // namespace lowbeam::passes
