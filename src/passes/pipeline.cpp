#include "passes/pipeline.h"

#include <algorithm>

#include "base/error.h"
#include "ir/verify.h"
#include "passes/dequantized.h"
#include "passes/drop_unread_rows.h"
#include "passes/raise_attention.h"
#include "passes/raise_norms.h"
#include "passes/share_heads.h"
#include "passes/simplify.h"
#include "passes/skip_padding.h"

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
  if (has_bytes(graph)) run("look_up_integers", look_up_integers);
  run("raise_norms", raise_norms);
  run("raise_attention", raise_attention);
  if (target.is_engine) {
    run("drop_unread_rows", drop_unread_rows);
    if (target.skips_padding) run("skip_padding", skip_padding);
    run("share_heads", share_heads);
  }
  run("legalize", [&](const ir::Graph& raised) { return legalize(raised, target); });
  run("simplify", simplify);

  check_legal(graph, target);
  return graph;
}

}  // namespace lowbeam::passes
