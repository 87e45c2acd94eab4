#include "onnx/requirements.h"

#include <unordered_set>

#include "ir/infer.h"

namespace lowbeam::onnx {

Id after_checks(Graph& graph, Sizes& sizes, const ir::Graph& source, Id result, const ir::Shape& shape) {
  std::unordered_set<ir::Expr> implied;
  for (const ir::Value node : source.nodes) {
    for (const ir::Expr condition : ir::infer(node.op(), node.inputs()).conditions) implied.insert(condition);
  }
  std::optional<Id> checked_shape;
  for (const auto& [condition, origin, reason] : source.requirements) {
    if (implied.contains(condition) || !sizes.knows(condition)) continue;
    graph.origin = origin;
    const Id zero = graph.node("Gather", {graph.integers({0}), sizes(1 - condition)}, {},
                               "the sizes must satisfy " + condition.str());
    checked_shape = graph.node("Add", {checked_shape ? *checked_shape : sizes.shape(ir::padded(shape, 1)), zero});
  }
  if (!checked_shape) return result;
  const Id checked = graph.node("Reshape", {result, *checked_shape}, {{"allowzero", 1}});
  return shape.empty() ? graph.node("Squeeze", {checked, graph.integers({0})}) : checked;
}

}  // namespace lowbeam::onnx
