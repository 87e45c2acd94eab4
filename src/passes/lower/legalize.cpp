#include "passes/lower/legalize.h"

#include <fmt/core.h>

#include "ir/definitions.h"
#include "ir/obstacles.h"
#include "passes/quantize/dequantized.h"

namespace lowbeam::passes {

ir::Graph legalize(const ir::Graph& graph, const Target& target) {
  const Rule lower = [&](Rewriter& b, Value node) {
    if (target.is_legal(node)) return Value();
    for (const Rule& lowering : target.lowerings) {
      if (const Value lowered = lowering(b, node)) return lowered;
    }
    return ir::is_composite(node.op()) ? ir::expand(b, node) : Value();
  };
  ir::Graph adjusted = target.adjustments.empty() ? graph : rewrite_once(graph, target.adjustments);
  if (!target.absorptions.empty() && has_bytes(adjusted)) adjusted = rewrite_once(adjusted, target.absorptions);
  return rewrite(adjusted, {&lower, 1});
}

void check_legal(const ir::Graph& graph, const Target& target) {
  ir::Obstacles obstacles;
  for (const Value node : graph.nodes) {
    if (target.is_legal(node)) continue;
    obstacles.add(node.origin(), fmt::format("the {} target has no '{}' for {}", target.name, ir::name_of(node.op()),
                                             name_of(node.dtype())));
  }
  obstacles.report();
}

}  // namespace lowbeam::passes
