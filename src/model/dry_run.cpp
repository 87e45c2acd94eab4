#include "model/dry_run.h"

#include "backends/cpu/integer_layers.h"
#include "backends/cpu/plan.h"
#include "backends/cpu/weights/streamed_weights.h"
#include "passes/pipeline.h"

namespace lowbeam {

std::vector<KernelTiming> kernels_on_cpu(const ir::Graph& graph, const CompileOptions& options) {
  const Compilation compiled{{graph, {}, "", {}}, options, &target_named("cpu")};
  const cpu::Plan plan = cpu::make_plan(compiled.prepared().main);
  std::vector<KernelTiming> kernels;
  kernels.reserve(plan.infos.size());
  for (const plan::StepInfo& step : plan.infos)
    kernels.push_back({step.kernel, step.origin, step.result.dtype, {}, 0, 0, step.covers});
  return kernels;
}

std::vector<passes::Layer> layers_on_cpu(const Compilation& compiled) {
  std::vector<passes::Layer> layers;
  passes::Target target = compiled.legal_set();
  target.absorptions = {cpu::fuse_quantized_operands(&layers)};
  passes::optimize(compiled.model.graph, target);
  return layers;
}

void require_room_for_weights(const Compilation& compiled) {
  const auto [preparation, main] = compiled.prepared();
  const cpu::Plan plan = cpu::make_plan(main);
  const cpu::StreamedWeights unread(plan, preparation, compiled.model.weights, compiled.options.memory_limit.value());
}

}  // namespace lowbeam
