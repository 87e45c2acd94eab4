#include "passes/raise/clamped_weights.h"

#include <algorithm>

#include "passes/rewrite.h"

namespace lowbeam::passes {

ir::Graph settle_clamped_weights(const ir::Graph& graph) {
  const std::vector<Value> written = ir::written_inputs(graph);
  const ir::PerValue<int> uses = ir::count_uses(graph);
  ir::PerValue<bool> varies(graph);
  for (const Value node : graph.nodes) {
    varies[node] = node.is<ir::Input>() || ir::is_control(node.op()) || !ir::is_static(ir::sizes_in(node)) ||
                   std::ranges::any_of(node.inputs(), [&](Value input) -> bool { return varies[input]; });
  }
  const auto is_bound = [&](Value node) {
    return (node.is(BinaryKind::kMin) || node.is(BinaryKind::kMax)) && !varies[node.input(1)];
  };

  ir::PerValue<bool> is_settled(graph);
  std::vector<Value> outputs(graph.outputs.begin(), graph.outputs.end() - std::ssize(written));
  for (size_t i = 0; i < written.size(); ++i) {
    const Value next = graph.outputs[graph.outputs.size() - written.size() + i];
    Value source = next;
    while (is_bound(source) && uses[source.input()] == 1) source = source.input();
    is_settled[written[i]] = source == written[i] && source != next && !source.as<ir::Input>()->buffer.empty();
    if (!is_settled[written[i]]) outputs.push_back(next);
  }
  if (outputs.size() == graph.outputs.size()) return graph;

  ir::Builder b;
  copy_requirements(graph, b);
  ir::PerValue<Value> copies(graph);
  for (const Value node : graph.nodes) {
    b.set_origin_like(node);
    copies[node] =
        is_settled[node] ? b.weight(ir::weight_name(node), node.type()) : b.emit(node.op(), copies.of(node.inputs()));
  }
  return std::move(b).finish(copies.of(outputs));
}

}  // namespace lowbeam::passes
