#include "engine/gpu.h"

#include "backends/cuda/nvidia/library.h"
#include "backends/cuda/plan.h"
#include "base/error.h"
#include "base/text.h"
#include "passes/lower/prepare_weights.h"
#include "passes/pipeline.h"

namespace lowbeam {
namespace {

cuda::Plan plan_of(const Model& model) {
  return cuda::make_plan(passes::prepare_weights(passes::optimize(model.graph, cuda::target())).main);
}

}  // namespace

void look_for_cuda_in(const std::vector<std::string>& folders) { cuda::look_for_wheels_in(folders); }

std::string describe_gpu_plan(const Model& model) {
  const cuda::Plan plan = plan_of(model);
  std::string text;
  for (const plan::StepInfo& step : plan.infos)
    text += fmt::format("// {}: {}\n", step.kernel, printable(step.result.str()));
  for (const cuda::Source& source : plan.sources) text += "\n" + source.text;
  return text;
}

size_t precompile_for_gpus(const Model& model, std::span<const int> architectures) {
  const cuda::Plan plan = plan_of(model);
  for (const int architecture : architectures) cuda::compile(plan.sources, architecture);
  return plan.sources.size();
}

}  // namespace lowbeam
