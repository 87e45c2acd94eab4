#include "backends/cuda/plan.h"

#include "backends/cuda/steps/lowering.h"
#include "base/error.h"

namespace lowbeam::cuda {
namespace {

void lower_work(Lowering& lowering, const Stage& stage) {
  if (is_fused(stage.task)) return lower_fused(lowering, stage);
  const ir::Value node = stage.task.headline();
  void (*lower)(Lowering&, const plan::Task&) = nullptr;
  if (ir::is_matmul(node.op())) lower = lower_gemm;
  if (node.is<ir::PatchMatMul>()) lower = is_depthwise(node) ? lower_depthwise : lower_convolution;
  if (node.is<ir::Attention>()) lower = lower_attention;
  if (node.is<ir::PagedAttention>()) lower = lower_paged_attention;
  if (node.is<ir::WriteCache>()) lower = lower_write_cache;
  if (node.is<ir::Gather>()) lower = lower_gather;
  if (node.is<ir::Scatter>()) lower = lower_scatter;
  if (node.is<ir::Scan>()) lower = lower_scan;
  if (node.is<ir::ArgSort>()) lower = lower_sort;
  if (lower == nullptr) bug("the CUDA engine has no step for {}", ir::name_of(node.op()));
  lower(lowering, stage.task);
}

}  // namespace

Plan make_plan(const ir::Graph& graph) {
  return make_plan(graph, plan::schedule(graph, plan::Epilogues::kNone), Libraries::kAll);
}

Plan make_plan(const ir::Graph& graph, plan::Schedule schedule, Libraries libraries) {
  add_copies_for_gemms(schedule);
  if (libraries == Libraries::kAll) attach_epilogues(graph, schedule.tasks);
  const std::vector<Stage> stages = inline_producers(schedule.buffers, std::move(schedule.tasks));
  Lowering lowering(graph, std::move(schedule.buffers), libraries);
  for (const Stage& stage : stages) {
    stage.task.role == plan::Task::Role::kWork ? lower_work(lowering, stage) : lowering.add_control(stage.task);
  }
  return std::move(lowering).finish();
}

}  // namespace lowbeam::cuda
