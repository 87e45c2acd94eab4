#include "passes/lower/tied_tables.h"

#include <map>

#include "passes/rewrite.h"

namespace lowbeam::passes {

PreparedGraph share_tied_tables(PreparedGraph graph) {
  const auto source_of = [&](Value weight) {
    return graph.preparation.outputs[prepared_index(*weight.as<ir::Weight>())];
  };
  std::map<int, ir::Weight> transposes;
  for (const Value node : graph.main.nodes) {
    if (!node.is<ir::Weight>() || source_of(node).op() != ir::Op(ir::Permute{{1, 0}})) continue;
    transposes.emplace(source_of(node).input().id(), *node.as<ir::Weight>());
  }
  bool has_any = false;
  const auto transpose_for = [&](Value node) {
    const bool is_lookup = node.is<ir::Gather>() && node.inputs().size() == 2 && node.input().is<ir::Weight>();
    return is_lookup ? transposes.find(source_of(node.input()).id()) : transposes.end();
  };
  for (const Value node : graph.main.nodes) has_any |= transpose_for(node) != transposes.end();
  const Rule read_columns = [&](Rewriter& b, Value node) {
    const auto found = transpose_for(node);
    return found == transposes.end() ? Value() : b.emit(node.op(), {b.transpose(b.emit(found->second)), node.input(1)});
  };
  if (has_any) graph.main = rewrite_once(graph.main, {&read_columns, 1});
  return graph;
}

}  // namespace lowbeam::passes
