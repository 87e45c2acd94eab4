#include "passes/lower/legalize.h"

#include <fmt/core.h>

#include <algorithm>

#include "ir/definitions.h"
#include "ir/obstacles.h"
#include "passes/quantize/dequantized.h"

namespace lowbeam::passes {

ir::Graph expand_high_level(const ir::Graph& graph) {
  const Rule expand = [](Rewriter& b, Value node) {
    return ir::is_high_level(node.op()) ? ir::expand(b, node) : Value();
  };
  return std::ranges::any_of(graph.nodes, ir::is_high_level, &Value::op) ? rewrite(graph, {&expand, 1}) : graph;
}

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
  const ir::Graph lowered = rewrite(adjusted, {&lower, 1});
  return target.finishes.empty() ? lowered : rewrite_once(lowered, target.finishes);
}

void check_legal(const ir::Graph& graph, const Target& target) {
  ir::Obstacles obstacles;
  for (const Value node : graph.nodes) {
    if (const std::string reason = target.obstacle ? target.obstacle(node) : ""; !reason.empty()) {
      obstacles.add(node.origin(), reason);
      continue;
    }
    if (target.is_legal(node)) continue;
    obstacles.add(node.origin(), fmt::format("the {} target has no '{}' for {}", target.name, ir::name_of(node.op()),
                                             name_of(node.dtype())));
  }
  obstacles.report();
}

}  // namespace lowbeam::passes
