#include "passes/decode/positions.h"

#include <utility>

#include "ir/indexing.h"
#include "passes/rewrite.h"

namespace lowbeam::passes {
namespace {

/// Whether this operand is an index into the tokens of a tensor. Such an index is no position.
bool finds_token(Value node, size_t operand) {
  const size_t first = node.is<ir::Gather>() ? 1 : 2;
  if ((!node.is<ir::Gather>() && !node.is<ir::Scatter>()) || operand < first) return false;
  return !node.input().shape()[operand - first].is_constant();
}

}  // namespace

ir::Graph read_positions(const ir::Graph& decoder) {
  const ir::Expr count = decoder.inputs[1].size(0);
  ir::Builder b;
  copy_requirements(decoder, b);
  ir::PerValue<Value> rebuilt(decoder);
  for (const Value input : decoder.inputs) rebuilt[input] = b.emit_from(input, {});
  const ir::Array positions(b, rebuilt[decoder.inputs[1]]);
  // For `arange(T)` and its views, the node as it was.
  ir::PerValue<Value> as_index(decoder);
  for (const Value node : decoder.nodes) {
    std::vector<Value> in = rebuilt.of(node.inputs());
    for (size_t i = 0; i < in.size(); ++i) {
      if (as_index[node.input(i)] && finds_token(node, i)) in[i] = as_index[node.input(i)];
    }
    rebuilt[node] = b.emit_from(node, in);
    const auto* slice = node.as<ir::Slice>();
    if (node.op() == ir::Op(ir::Iota{count})) {
      as_index[node] = std::exchange(rebuilt[node], positions);
    } else if (ir::is_view(node.op()) && as_index[node.input()]) {
      as_index[node] = b.emit_from(node, {as_index[node.input()]});
    } else if (slice != nullptr && slice->length == count && slice->start.is_constant() &&
               ir::is_static(node.input().shape())) {
      rebuilt[node] = take({b, in[0]}, slice->axis, positions * slice->step + slice->start);
    }
  }
  return std::move(b).finish(rebuilt.of(decoder.outputs));
}

}  // namespace lowbeam::passes
