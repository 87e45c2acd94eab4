#include "passes/rewrite.h"

#include "base/error.h"

namespace lowbeam::passes {
namespace {

/// A rule may move a node only one step per sweep, so long chains take several sweeps. This many means the rules cycle.
constexpr int kMaxSweeps = 1000;

Value apply_first(Rewriter& rewriter, Value node, std::span<const Rule> rules) {
  for (const Rule& rule : rules) {
    const Value replacement = rule(rewriter, node);
    if (!replacement || replacement == node) continue;
    if (replacement.type() != node.type()) {
      fail("{} of type {} was replaced by {}", ir::name_of(node.op()), node.type().str(), replacement.type().str());
    }
    return replacement;
  }
  return node;
}

/// Rebuilds the graph once, and returns whether any rule fired.
bool sweep(ir::Graph& graph, std::span<const Rule> rules) {
  Rewriter rewriter;
  copy_requirements(graph, rewriter);
  rewriter.reserve_loops_of(graph);
  const ir::PerValue<int> uses = ir::count_uses(graph);
  ir::PerValue<Value> rebuilt(graph);
  bool fired = false;
  for (const Value node : graph.nodes) {
    rewriter.set_origin_like(node);
    const Value copy = rewriter.emit(node.op(), rebuilt.of(node.inputs()));
    rebuilt[node] = apply_first(rewriter, copy, rules);
    rewriter.add_uses(rebuilt[node], uses[node]);
    fired |= rebuilt[node] != copy;
  }
  graph = std::move(rewriter).finish(rebuilt.of(graph.outputs));
  return fired;
}

}  // namespace

void Rewriter::add_uses(Value value, int count) {
  if (static_cast<size_t>(value.id()) >= uses_.size()) uses_.resize(value.id() + 1);
  uses_[value.id()] += count;
}

void copy_requirements(const ir::Graph& graph, ir::Builder& builder) {
  for (const auto& [condition, origin, reason] : graph.requirements) {
    builder.set_origin(origin);
    builder.require(condition, reason);
  }
}

ir::Graph rewrite_once(ir::Graph graph, std::span<const Rule> rules) {
  sweep(graph, rules);
  return graph;
}

ir::Graph rewrite(const ir::Graph& graph, std::span<const Rule> rules) {
  ir::Graph result = graph;
  for (int sweeps = 0; sweep(result, rules); ++sweeps) {
    if (sweeps == kMaxSweeps) fail("its rules keep undoing each other");
  }
  return result;
}

}  // namespace lowbeam::passes
