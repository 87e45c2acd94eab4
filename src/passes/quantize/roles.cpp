#include "passes/quantize/roles.h"

#include <algorithm>
#include <optional>

#include "ir/shapes.h"

namespace lowbeam::passes {
namespace {

using ir::Value;

/// Traces a matmul operand back through slices and permutes to a weight that is worth quantizing. Also returns the
/// weight's axis that corresponds to the operand's axis `depth`.
std::optional<std::pair<Value, int>> trace_to_weight(Value operand, int depth) {
  for (; operand.is<ir::Permute>() || operand.is<ir::Slice>(); operand = operand.input()) {
    if (const auto* permute = operand.as<ir::Permute>()) depth = permute->order[depth];
  }
  const bool suits = operand.is<ir::Weight>() && compute_type(operand.dtype()) == DType::kF32 &&
                     sym::product(operand.shape()).constant_term() >= kMinQuantizedElements;
  return suits ? std::optional(std::pair(operand, depth)) : std::nullopt;
}

std::optional<std::pair<Value, int>> trace_right_operand(Value node) {
  const bool is_dense_convolution = node.is<ir::Convolution>() && node.as<ir::Convolution>()->groups == 1;
  if (!ir::is_matmul(node.op()) && !is_dense_convolution) return std::nullopt;
  return trace_to_weight(node.input(1), node.input(1).rank() - 2);
}

bool is_table(Value table) {
  constexpr int64_t kMinRowLength = 32;
  return table.rank() == 2 && table.is<ir::Weight>() && trace_to_weight(table, 1) &&
         table.size(1).constant_term() >= kMinRowLength;
}

}  // namespace

bool Role::takes_groups(int64_t size) const {
  return !matmuls.empty() && depth.size() == 1 && sym::mod(weight.size(depth[0]), size) == 0;
}

bool Role::is_output_projection() const {
  constexpr int kTall = 8;
  if (matmuls.empty() || weight.rank() != 2 || depth != ir::Axes{1}) return false;
  return !lookups.empty() || weight.size(0).constant_term() > kTall * weight.size(1).constant_term();
}

Value multiplied_weight(Value node) {
  const auto found = trace_right_operand(node);
  return found ? found->first : Value();
}

std::vector<Role> find_roles(const ir::Graph& graph) {
  std::vector<Role> roles;
  ir::PerValue<std::optional<size_t>> indices(graph);
  const auto role_of = [&](Value weight) -> Role& {
    if (!indices[weight]) indices[weight] = roles.size(), roles.push_back({weight});
    return roles[indices[weight].value()];
  };
  ir::PerValue<bool> follows_input(graph);
  for (const Value node : graph.nodes) {
    follows_input[node] =
        node.is<ir::Input>() || std::ranges::any_of(node.inputs(), [&](Value x) -> bool { return follows_input[x]; });
    if (const auto found = trace_right_operand(node)) {
      Role& role = role_of(found->first);
      role.depth = node.is<ir::Convolution>() ? ir::axes_between(1, node.rank()) : ir::Axes{found->second};
      role.matmuls.push_back(node);
    } else if (node.is<ir::Gather>() && node.inputs().size() == 2 && follows_input[node.input(1)] &&
               is_table(node.input())) {
      Role& role = role_of(node.input());
      if (role.matmuls.empty()) role.depth = {1};
      role.lookups.push_back(node);
    }
  }
  return roles;
}

}  // namespace lowbeam::passes
