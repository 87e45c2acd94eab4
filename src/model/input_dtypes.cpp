#include "model/input_dtypes.h"

#include <algorithm>
#include <span>

namespace lowbeam {
namespace {

using ir::Value;

/// The operands that pass their dtype on to the node, if it has the same.
std::span<const Value> data_operands(Value node) {
  const std::span operands(node.inputs());
  if (node.is<ir::Gather>()) return operands.first(1);
  if (node.is<ir::Scatter>()) return operands.first(2);
  if (node.is<ir::Select>()) return operands.last(2);
  const auto* binary = node.as<ir::Binary>();
  return node.is<ir::ArgSort>() || (binary != nullptr && is_comparison(binary->kind)) ? operands.first(0) : operands;
}

/// Products soon overflow 32 bits.
bool tells_widths_apart(Value node) {
  return node.is(BinaryKind::kMul) || node.is(BinaryKind::kPow) || node.is<ir::MatMul>();
}

/// As an index, a bool is a mask and an integer a position. True + True is True, and ~1 is -2.
bool tells_bools_apart(Value node, bool reads_negation) {
  const std::string& op = node.origin().op;
  if (node.dtype() == DType::kBool) return op.starts_with("aten.add.");
  return op.starts_with("aten.index") || (reads_negation && !node.is<ir::Select>() && !node.is<ir::Attention>());
}

}  // namespace

bool takes_other_integers(const ir::Graph& graph, Value input) {
  const DType dtype = input.dtype();
  if (input.as<ir::Input>()->written || (dtype != DType::kBool && dtype != DType::kI32 && dtype != DType::kI64)) {
    return false;
  }
  // The values that would have the caller's dtype in PyTorch, and those of them that come from a negation.
  ir::PerValue<bool> follows(graph);
  ir::PerValue<bool> is_negated(graph);
  const auto follows_input = [&](Value value) -> bool { return follows[value]; };
  follows[input] = true;
  for (const Value node : graph.nodes) {
    if (std::ranges::none_of(node.inputs(), follows_input)) continue;
    const bool reads_negation =
        std::ranges::any_of(node.inputs(), [&](Value value) -> bool { return is_negated[value]; });
    if (node.is<ir::Carried>() || node.is<ir::Loop>()) return false;
    if (dtype == DType::kBool ? tells_bools_apart(node, reads_negation) : tells_widths_apart(node)) return false;
    follows[node] = node.dtype() == dtype && std::ranges::any_of(data_operands(node), follows_input);
    is_negated[node] = follows[node] && (reads_negation || node.origin().op.starts_with("aten.bitwise_not"));
  }
  return std::ranges::none_of(graph.outputs, follows_input);
}

}  // namespace lowbeam
