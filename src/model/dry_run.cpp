#include "model/dry_run.h"

#include "backends/cpu/integer_layers.h"
#include "backends/cpu/plan.h"
#include "backends/cpu/target.h"
#include "passes/lower/prepare_weights.h"
#include "passes/pipeline.h"

namespace lowbeam {

ir::Graph optimize_for_cpu(const Model& model) { return passes::optimize(model.graph, cpu::target()); }

std::vector<KernelTiming> kernels_on_cpu(const ir::Graph& optimized) {
  const ir::Graph main = passes::prepare_weights(optimized, passes::Folding::kAll).main;
  const cpu::Plan plan = cpu::make_plan(main);
  std::vector<KernelTiming> kernels;
  kernels.reserve(plan.infos.size());
  for (const plan::StepInfo& step : plan.infos)
    kernels.push_back({step.kernel, step.origin, step.result.dtype, {}, 0, 0, step.covers});
  return kernels;
}

std::vector<passes::Layer> layers_on_cpu(const Model& model) {
  std::vector<passes::Layer> layers;
  passes::Target target = cpu::target();
  target.absorptions = {cpu::fuse_quantized_operands(&layers)};
  passes::optimize(model.graph, target);
  return layers;
}

}  // namespace lowbeam
