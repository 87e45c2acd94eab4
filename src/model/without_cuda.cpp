// Replaces gpu.cpp where NVIDIA's headers were not found.
#include "base/error.h"
#include "model/gpu.h"

namespace lowbeam {
namespace {

[[noreturn]] void refuse_without_cuda() {
  fail(
      "this lowbeam was built without its CUDA engine, as NVIDIA's headers were missing; install the CUDA toolkit, "
      "cuDNN and nvidia-cudnn-frontend, and build it again");
}

}  // namespace

void look_for_cuda_in(const std::vector<std::string>& /*folders*/) {}

void require_gpu(int /*gpu*/) { refuse_without_cuda(); }

int64_t free_memory_of_gpu(int /*gpu*/) { refuse_without_cuda(); }

Bytes allocate_pinned(int /*gpu*/, int64_t /*size*/) { refuse_without_cuda(); }

Bytes allocate_on_gpu(int /*gpu*/, int64_t /*size*/) { refuse_without_cuda(); }

passes::Target cuda_legal_set(const ir::Graph& /*graph*/, const CompileOptions& /*options*/) { refuse_without_cuda(); }

std::string describe_gpu_plan(const Compilation& /*compiled*/) { refuse_without_cuda(); }

size_t precompile_for_gpus(const Compilation& /*compiled*/, std::span<const int> /*architectures*/) {
  refuse_without_cuda();
}

}  // namespace lowbeam
