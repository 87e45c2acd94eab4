#include "passes/prune/share_heads.h"

#include "passes/rewrite.h"

namespace lowbeam::passes {
namespace {

/// Returns the broadcast if `heads` is a broadcast followed by a reshape that merges batch axes, and null otherwise.
Value match_repeat(Value heads) {
  if (!heads.is<ir::Reshape>() || !heads.input().is<ir::Broadcast>() || heads.input().rank() <= heads.rank()) return {};
  return ir::trailing(heads.input().shape(), 2) == ir::trailing(heads.shape(), 2) ? heads.input() : Value();
}

// attention(q, reshape(broadcast(k)), reshape(broadcast(v))) -> reshape(attention(reshape(q), broadcast(k), ...))
Value keep_groups_apart(Rewriter& b, Value node) {
  const Value keys = node.is<ir::Attention>() ? match_repeat(node.input(1)) : Value();
  if (!keys) return {};
  const ir::Shape batch = ir::leading(keys.shape(), 2);
  if (sym::product(batch) != sym::product(ir::leading(node.shape(), 2))) return {};
  std::vector<Value> inputs = node.inputs();
  for (Value& input : inputs) input = b.reshape(input, ir::joined(batch, ir::trailing(input.shape(), 2)));
  return b.reshape(b.emit(node.op(), inputs), node.shape());
}

}  // namespace

ir::Graph share_heads(const ir::Graph& graph) { return rewrite_once(graph, std::vector<Rule>{keep_groups_apart}); }

}  // namespace lowbeam::passes
