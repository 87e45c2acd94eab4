#include "passes/pipeline.h"

#include <algorithm>

#include "base/error.h"
#include "ir/verify.h"
#include "passes/raise_attention.h"
#include "passes/raise_norms.h"
#include "passes/simplify.h"

namespace lowbeam::passes {

ir::Graph optimize(const ir::Graph& imported, const Target& target) {
  ir::Graph graph = imported;
  // A pass is given a valid graph, so whatever goes wrong in it is not the user's doing.
  const auto run = [&](std::string_view name, const auto& pass) {
    try {
      graph = pass(graph);
      ir::verify(graph);
      if (!std::ranges::equal(graph.inputs, imported.inputs, {}, &Value::op, &Value::op) ||
          !std::ranges::equal(graph.outputs, imported.outputs, {}, &Value::type, &Value::type)) {
        fail("it changed the graph's signature");
      }
    } catch (const Error& error) {
      bug("in the pass {}: {}", name, error.what());
    }
  };

  run("simplify", simplify);
  run("raise_norms", raise_norms);
  run("raise_attention", raise_attention);
  run("legalize", [&](const ir::Graph& raised) { return legalize(raised, target); });
  run("simplify", simplify);

  check_legal(graph, target);
  return graph;
}

}  // namespace lowbeam::passes
