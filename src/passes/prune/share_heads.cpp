#include "passes/prune/share_heads.h"

#include "ir/shapes.h"
#include "passes/rewrite.h"

namespace lowbeam::passes {
namespace {

/// Returns the broadcast if `heads` is a broadcast followed by a reshape that merges batch axes, and null otherwise.
Value match_repeat(Value heads) {
  if (!heads.is<ir::Reshape>() || !heads.input().is<ir::Broadcast>() || heads.input().rank() <= heads.rank()) return {};
  return ir::trailing(heads.input().shape(), 2) == ir::trailing(heads.shape(), 2) ? heads.input() : Value();
}

/// The same for a mask, which may be a sum of several or otherwise computed from them.
Value match_repeat_in_mask(Value mask, int steps_left = 3) {
  if (!ir::is_elementwise(mask.op()) || steps_left == 0) return match_repeat(mask);
  for (const Value input : mask.inputs()) {
    if (const Value repeat = match_repeat_in_mask(input, steps_left - 1)) return repeat;
  }
  return {};
}

/// Reshapes the mask by reshaping what it is computed from, so that its broadcasts stay outside the arithmetic.
Value regrouped_mask(Rewriter& b, Value mask, const ir::Shape& shape, int steps_left = 3) {
  if (ir::is_elementwise(mask.op()) && steps_left > 0) {
    std::vector<Value> inputs = mask.inputs();
    for (Value& input : inputs) input = regrouped_mask(b, input, shape, steps_left - 1);
    return b.emit(mask.op(), inputs);
  }
  const bool keeps_other_axes = ir::trailing(shape, mask.rank() - 1) == ir::trailing(mask.shape(), mask.rank() - 1);
  if (mask.is<ir::Broadcast>() && mask.input().size(0) == 1 && keeps_other_axes)
    return b.broadcast(mask.input(), shape);
  return b.reshape(mask, shape);
}

// attention(q, reshape(broadcast(k)), reshape(broadcast(v))) -> reshape(attention(reshape(q), broadcast(k), ...)), and
// likewise for a mask that is repeated, as that of each window is for each image.
Value keep_groups_apart(Rewriter& b, Value node) {
  if (!node.is<ir::Attention>()) return {};
  const Value keys = match_repeat(node.input(1));
  const Value repeat = keys || node.inputs().size() < 4 ? keys : match_repeat_in_mask(node.input(3));
  if (!repeat) return {};
  const ir::Shape batch = ir::leading(repeat.shape(), 2);
  if (sym::product(batch) != sym::product(ir::leading(node.shape(), 2))) return {};
  std::vector<Value> inputs = node.inputs();
  for (Value& input : inputs) {
    const ir::Shape shape = ir::joined(batch, ir::trailing(input.shape(), 2));
    input = !keys && &input == &inputs.back() ? regrouped_mask(b, input, shape) : b.reshape(input, shape);
  }
  return b.reshape(b.emit(node.op(), inputs), node.shape());
}

}  // namespace

ir::Graph share_heads(const ir::Graph& graph) { return rewrite_once(graph, std::vector<Rule>{keep_groups_apart}); }

}  // namespace lowbeam::passes
