#include "backends/cuda/plan.h"

#include "backends/cuda/steps/lowering.h"

namespace lowbeam::cuda {
namespace {

void lower_work(Lowering& lowering, const plan::Task& task) {
  auto* lower = lower_fused;
  if (!task.group.members.empty()) {
    const ir::Value node = task.headline();
    if (node.is<ir::MatMul>() || node.is<ir::Linear>()) lower = lower_gemm;
    if (node.is<ir::PatchMatMul>()) lower = lower_convolution;
    if (node.is<ir::Attention>()) lower = lower_attention;
    if (node.is<ir::Gather>()) lower = lower_gather;
    if (node.is<ir::Scatter>()) lower = lower_scatter;
    if (node.is<ir::Scan>()) lower = lower_scan;
    if (node.is<ir::ArgSort>()) lower = lower_sort;
  }
  lower(lowering, task);
}

}  // namespace

Plan make_plan(const ir::Graph& graph) {
  return make_plan(graph, plan::schedule(graph, plan::Epilogues::kNone), Libraries::kAll);
}

Plan make_plan(const ir::Graph& graph, plan::Schedule schedule, Libraries libraries) {
  if (libraries == Libraries::kAll) attach_epilogues(graph, schedule.tasks);
  Lowering lowering(graph, std::move(schedule.buffers), libraries);
  for (const plan::Task& task : schedule.tasks) {
    task.role == plan::Task::Role::kWork ? lower_work(lowering, task) : lowering.add_control(task);
  }
  return std::move(lowering).finish();
}

}  // namespace lowbeam::cuda
