#include "passes/pipeline.h"

#include <algorithm>

#include "base/error.h"
#include "ir/verify.h"
#include "passes/lower/join_projections.h"
#include "passes/prune/drop_unread_rows.h"
#include "passes/prune/extend_concats.h"
#include "passes/prune/share_heads.h"
#include "passes/prune/skip_padding.h"
#include "passes/quantize/dequantized.h"
#include "passes/raise/attention.h"
#include "passes/raise/norms.h"
#include "passes/simplify/simplify.h"

namespace lowbeam::passes {

namespace {

std::vector<Pass> for_every_target() {
  return {{"simplify", simplify},
          {"look_up_integers", look_up_integers},
          {"raise_norms", raise_norms},
          {"raise_attention", raise_attention}};
}

ir::Graph run(ir::Graph graph, const std::vector<Pass>& passes) {
  for (const Pass& pass : passes) graph = pass(graph);
  return graph;
}

}  // namespace

ir::Graph Pass::operator()(const ir::Graph& graph) const {
  try {
    ir::Graph result = apply(graph);
    ir::verify(result);
    if (!std::ranges::equal(result.inputs, graph.inputs, {}, &Value::op, &Value::op) ||
        !std::ranges::equal(result.outputs, graph.outputs, {}, &Value::type, &Value::type)) {
      fail("it changed the graph's signature");
    }
    return result;
  } catch (const Error& error) {
    bug("in the pass {}: {}", name, error.what());
  }
}

ir::Graph canonical(const ir::Graph& imported) { return run(imported, for_every_target()); }

std::vector<Pass> pipeline(const Target& target) {
  std::vector<Pass> passes = for_every_target();
  if (target.is_engine) {
    passes.insert(passes.begin(), {"expand_high_level", expand_high_level});
    passes.push_back({"drop_unread_rows", drop_unread_rows});
    if (target.skips_padding) passes.push_back({"skip_padding", skip_padding});
    passes.push_back({"share_heads", share_heads});
    passes.push_back({"extend_concats", extend_concats});
  }
  passes.push_back({"legalize", [target](const ir::Graph& raised) { return legalize(raised, target); }});
  passes.push_back({"simplify", simplify});
  if (target.joins_projections) passes.push_back({"join_projections", join_projections});
  return passes;
}

ir::Graph optimize(const ir::Graph& imported, const Target& target) {
  ir::Graph graph = run(imported, pipeline(target));
  check_legal(graph, target);
  return graph;
}

PreparedGraph optimize_and_prepare(const ir::Graph& imported, const Target& target, Folding folding) {
  return prepare_weights(optimize(imported, target), folding);
}

}  // namespace lowbeam::passes
