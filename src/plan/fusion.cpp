#include "plan/fusion.h"

#include <algorithm>

#include "ir/quantization.h"

namespace lowbeam::plan {
namespace {

using ir::Value;

bool is_row_operation(Value node) {
  if (const auto* reduce = node.as<ir::Reduce>()) return reduce->axes == ir::Axes{node.rank() - 1};
  return node.is<ir::Norm>() || node.is<ir::Softmax>() || node.is<ir::RotateHalf>();
}

/// A `Linear` already has its bias as its epilogue.
bool takes_epilogue(Value node) { return ir::is_matmul(node.op()) && !node.is<ir::Linear>(); }

bool computes(Value node) {
  return !ir::is_view(node.op()) && !node.is<ir::Input>() && !node.is<ir::Weight>() && !node.is<ir::Constant>() &&
         !node.is<ir::Concat>() && !ir::is_control(node.op()) && !ir::is_fused_operand(node);
}

/// Whether the node can consume its operands a tile at a time, as they are produced.
bool reads_tiles(Value node) { return ir::is_elementwise(node.op()) || is_row_operation(node); }

/// Finds the values that could be in a matmul's epilogue: only elementwise nodes separate them from the matmul.
ir::PerValue<bool> find_epilogues(const ir::Graph& graph) {
  ir::PerValue<bool> must_be_whole(graph);
  for (const Value node : graph.nodes) {
    if (ir::is_elementwise(node.op())) continue;
    for (const Value input : node.inputs()) must_be_whole[input] = true;
  }
  ir::PerValue<bool> follows_matmul(graph);
  const auto passes_on = [&](Value input) { return follows_matmul[input] && !must_be_whole[input]; };
  for (const Value node : graph.nodes) {
    follows_matmul[node] =
        takes_epilogue(node) || (ir::is_elementwise(node.op()) && std::ranges::any_of(node.inputs(), passes_on));
  }
  return follows_matmul;
}

}  // namespace

bool Group::works_on_rows() const { return std::ranges::any_of(members, is_row_operation); }

// Works backwards from the outputs. A node joins the group that holds all of its users, if that group can take it.
std::vector<Group> fuse(const ir::Graph& graph, const ir::Loops& loops, Epilogues epilogues) {
  constexpr int kStored = -1;
  const ir::PerValue<bool> follows_matmul =
      epilogues == Epilogues::kAny ? find_epilogues(graph) : ir::PerValue<bool>(graph);
  ir::PerValue<std::optional<int>> reader(graph);
  for (const Value output : graph.outputs) reader[output] = kStored;

  std::vector<Group> groups;
  const auto can_join = [&](Value node, const Group& group) {
    if (loops.home(node) != loops.home(group.members.front())) return false;
    if (follows_matmul[node]) return !group.matmul && !group.works_on_rows();
    return ir::is_elementwise(node.op()) || (is_row_operation(node) && !node.is<ir::Reduce>() && !group.matmul);
  };
  for (auto next = graph.nodes.rbegin(); next != graph.nodes.rend(); ++next) {
    const Value node = *next;
    int home = kStored;
    if (computes(node)) {
      home = reader[node].value_or(kStored);
      if (home == kStored || !can_join(node, groups[home])) {
        home = static_cast<int>(groups.size());
        groups.emplace_back();
      }
      groups[home].members.push_back(node);
      if (takes_epilogue(node)) groups[home].matmul = node;
    }
    for (const Value input : node.inputs()) {
      reader[input] = reads_tiles(node) && reader[input].value_or(home) == home ? home : kStored;
    }
  }
  std::ranges::reverse(groups);
  for (Group& group : groups) std::ranges::reverse(group.members);
  return groups;
}

}  // namespace lowbeam::plan
