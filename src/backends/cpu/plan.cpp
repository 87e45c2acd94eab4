#include "backends/cpu/plan.h"

#include "backends/cpu/steps/column_sum.h"
#include "backends/cpu/steps/lowering.h"

namespace lowbeam::cpu {
namespace {

void lower_work(Lowering& lowering, const plan::HorizontalGroup& group) {
  const plan::Task& task = group[0][0];
  if (task.group.matmul && task.group.matmul.is<ir::MatMul>()) {
    lower_gemm(lowering, group);
    return;
  }
  auto* lower = lower_map;
  if (!task.group.members.empty()) {
    const ir::Value node = task.headline();
    if (node.is<ir::GroupedMatMul>()) lower = lower_grouped_gemm;
    if (node.is<ir::PatchMatMul>()) lower = lower_convolution;
    if (node.is<ir::Attention>()) lower = lower_attention;
    if (node.is<ir::PagedAttention>()) lower = lower_paged_attention;
    if (node.is<ir::WriteCache>()) lower = lower_write_cache;
    if (node.is<ir::Gather>()) lower = lower_gather;
    if (node.is<ir::Scatter>()) lower = lower_scatter;
    if (is_column_sum(node)) lower = lower_column_sum;
    if (node.is<ir::Scan>()) lower = lower_scan;
    if (node.is<ir::ArgSort>()) lower = lower_sort;
    if (node.is<ir::Bilinear>()) lower = lower_bilinear;
    if (node.is<ir::Nms>()) lower = lower_nms;
    if (node.is<ir::RoiAlign>()) lower = lower_roi_align;
    if (node.is<ir::RoiPool>()) lower = lower_roi_pool;
    if (ir::is_linalg(node.op())) lower = lower_linalg;
    if (node.is<ir::Iota>() || node.is<ir::SizeValue>()) lower = lower_iota;
  }
  lower(lowering, task);
}

}  // namespace

Plan make_plan(const ir::Graph& graph) {
  plan::Schedule schedule = plan::schedule(graph, plan::Epilogues::kAny);
  Lowering lowering(graph, std::move(schedule.buffers));
  for (const plan::HorizontalGroup& group : plan::fuse_horizontally(std::move(schedule.tasks))) {
    group[0][0].role == plan::Task::Role::kWork ? lower_work(lowering, group) : lowering.add_control(group[0][0]);
  }
  return std::move(lowering).finish();
}

}  // namespace lowbeam::cpu
