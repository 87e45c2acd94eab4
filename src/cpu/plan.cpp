#include "cpu/plan.h"

#include "cpu/lowering.h"

namespace lowbeam::cpu {
namespace {

void lower_work(Lowering& lowering, const plan::Bundle& bundle) {
  const plan::Task& task = bundle[0][0];
  if (task.group.product && task.group.product.is<ir::MatMul>()) {
    lower_gemm(lowering, bundle);
    return;
  }
  auto* lower = lower_map;
  if (!task.group.members.empty()) {
    const ir::Value node = task.headline();
    if (node.is<ir::GroupedMatMul>()) lower = lower_grouped_gemm;
    if (node.is<ir::PatchProduct>()) lower = lower_convolution;
    if (node.is<ir::Attention>()) lower = lower_attention;
    if (node.is<ir::Gather>()) lower = lower_gather;
    if (node.is<ir::Scatter>()) lower = lower_scatter;
    if (node.is<ir::Scan>()) lower = lower_scan;
    if (node.is<ir::ArgSort>()) lower = lower_sort;
    if (node.is<ir::Iota>() || node.is<ir::SizeValue>()) lower = lower_iota;
  }
  lower(lowering, task);
}

}  // namespace

Plan make_plan(const ir::Graph& graph) {
  plan::Schedule schedule = plan::schedule(graph);
  Lowering lowering(std::move(schedule.buffers));
  std::vector<int> loop_starts;
  for (const plan::Bundle& bundle : plan::bundle_siblings(std::move(schedule.tasks))) {
    const plan::Task& task = bundle[0][0];
    if (task.role == plan::Task::Role::kWork) {
      lower_work(lowering, bundle);
      continue;
    }
    const int ended = lowering.end_segment(task.operands.front().second);
    if (task.role == plan::Task::Role::kBindSize) lowering.segment(ended).binder.emplace(graph, task.headline());
    if (task.role == plan::Task::Role::kLoopStart) loop_starts.push_back(ended);
    if (task.role != plan::Task::Role::kLoopEnd) continue;
    const Segment::Branch branch{.if_true = loop_starts.back() + 1, .if_false = ended + 1};
    lowering.segment(loop_starts.back()).branch = lowering.segment(ended).branch = branch;
    loop_starts.pop_back();
  }
  Plan plan = std::move(lowering).finish();
  for (const ir::Value input : graph.inputs) plan.is_written.push_back(input.as<ir::Input>()->written);
  return plan;
}

}  // namespace lowbeam::cpu
