#include "model/gpu.h"

#include "backends/cuda/nvidia/gpu.h"
#include "backends/cuda/nvidia/library.h"
#include "backends/cuda/plan.h"
#include "backends/cuda/target.h"
#include "base/error.h"
#include "base/text.h"

namespace lowbeam {

void look_for_cuda_in(const std::vector<std::string>& folders) { cuda::look_for_wheels_in(folders); }

void require_gpu(int gpu) { cuda::Gpu::numbered(gpu); }

int64_t free_memory_of_gpu(int gpu) { return cuda::Gpu::numbered(gpu).free_memory(); }

Bytes allocate_pinned(int gpu, int64_t size) {
  const cuda::Gpu::Current current(cuda::Gpu::numbered(gpu));
  return cuda::Gpu::numbered(gpu).allocate_shared(size);
}

Bytes allocate_on_gpu(int gpu, int64_t size) {
  const cuda::Gpu::Current current(cuda::Gpu::numbered(gpu));
  return cuda::Gpu::numbered(gpu).allocate(size);
}

passes::Target cuda_legal_set(const ir::Graph& /*graph*/, const CompileOptions& /*options*/) { return cuda::target(); }

std::string describe_gpu_plan(const Compilation& compiled) {
  const cuda::Plan plan = cuda::make_plan(compiled.prepared().main);
  std::string text;
  for (const plan::StepInfo& step : plan.infos)
    text += fmt::format("// {}: {}\n", step.kernel, printable(step.result.str()));
  for (const cuda::Source& source : plan.sources) text += "\n" + source.text;
  return text;
}

size_t precompile_for_gpus(const Compilation& compiled, std::span<const int> architectures) {
  const cuda::Plan plan = cuda::make_plan(compiled.prepared().main);
  for (const int architecture : architectures) cuda::compile(plan.sources, architecture);
  return plan.sources.size();
}

}  // namespace lowbeam
