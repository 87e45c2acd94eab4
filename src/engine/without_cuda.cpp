// Stands in for gpu.cpp and gpu_backend.cpp where NVIDIA's headers were not found.
#include "base/error.h"
#include "engine/backend.h"
#include "engine/gpu.h"

namespace lowbeam {
namespace {

[[noreturn]] void refuse() {
  fail(
      "this lowbeam was built without its CUDA engine, as NVIDIA's headers were missing; install the CUDA toolkit, "
      "cuDNN and nvidia-cudnn-frontend, and build it again");
}

}  // namespace

void look_for_cuda_in(const std::vector<std::string>& /*folders*/) {}

std::string describe_gpu_plan(const Model& /*model*/) { refuse(); }

size_t precompile_for_gpus(const Model& /*model*/, std::span<const int> /*architectures*/) { refuse(); }

const passes::Target& any_gpu_target() { refuse(); }

const passes::Target& gpu_target(int /*gpu*/) { refuse(); }

std::unique_ptr<Backend> make_gpu_backend(const passes::PreparedGraph& /*graph*/, const ir::Weights& /*originals*/,
                                          const Device& /*device*/) {
  refuse();
}

}  // namespace lowbeam
