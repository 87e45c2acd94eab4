#include "model/batching.h"

#include <fmt/core.h>

#include <algorithm>

#include "passes/pipeline.h"
#include "passes/row_mixing.h"

namespace lowbeam {

BatchLimit batch_limit_of(const ir::Graph& imported) {
  const ir::Graph graph = passes::canonical(passes::expand_high_level(imported));
  const ir::Expr count = graph.inputs.empty() || graph.inputs[0].rank() == 0 ? 0 : graph.inputs[0].size(0);
  const auto has_rows = [&](ir::Value x) { return x.rank() > 0 && x.size(0) == count; };
  if (count.as_atom() == nullptr || !count.as_atom()->is_symbol() || !std::ranges::all_of(graph.inputs, has_rows)) {
    return {.obstacle = "its inputs do not all start with one dynamic axis"};
  }
  if (!std::ranges::all_of(graph.outputs, has_rows)) {
    return {.obstacle = "its outputs do not all start with the first axis of its inputs"};
  }
  const auto attention = std::ranges::find_if(graph.nodes, &ir::Value::is<ir::CausalAttention>);
  if (const ir::Value node = attention == graph.nodes.end() ? passes::find_row_mixing(graph) : *attention) {
    return {.obstacle = fmt::format("{} may make one row's result depend on the others", node.origin().str())};
  }
  return {.rows = count.range().max};
}

}  // namespace lowbeam
