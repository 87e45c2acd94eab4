#include "cpu/plan.h"

#include "cpu/lowering.h"

namespace lowbeam::cpu {

Plan make_plan(const ir::Graph& graph) {
  plan::Schedule schedule = plan::schedule(graph);
  Lowering lowering(std::move(schedule.buffers));
  for (const plan::Task& task : schedule.tasks) {
    const ir::Value node = task.group.members.empty() ? ir::Value() : task.headline();
    if (node && node.is<ir::MatMul>()) {
      lower_gemm(lowering, task);
    } else if (node && node.is<ir::Attention>()) {
      lower_attention(lowering, task);
    } else if (node && node.is<ir::Gather>()) {
      lower_gather(lowering, task);
    } else if (node && (node.is<ir::Iota>() || node.is<ir::SizeValue>())) {
      lower_index(lowering, task);
    } else {
      lower_map(lowering, task);
    }
  }
  return std::move(lowering).finish();
}

}  // namespace lowbeam::cpu
