// What can be done for GPUs besides running an engine. All but the first throw if lowbeam was built without CUDA.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "model/compile.h"

namespace lowbeam {

/// Adds folders, such as those of Python's `sys.path`, in which NVIDIA's libraries may be installed as wheels.
void look_for_cuda_in(const std::vector<std::string>& folders);

/// Throws, saying what is missing, if that GPU cannot be used.
void require_gpu(int gpu);

/// In bytes.
int64_t free_memory_of_gpu(int gpu);

/// Host memory that the GPU copies to directly.
Bytes allocate_pinned(int gpu, int64_t size);

/// No work that uses the memory may be pending when it is freed.
Bytes allocate_on_gpu(int gpu, int64_t size);

passes::Target cuda_legal_set(const ir::Graph& graph, const CompileOptions& options);

/// The steps of the model's plan, and the CUDA C++ of its kernels. This needs no GPU and no library.
std::string describe_gpu_plan(const Compilation& compiled);

/// Puts those kernels into the cache for each architecture, such as 90 for sm_90, and returns how many the model has.
/// This needs NVRTC, but no GPU.
size_t precompile_for_gpus(const Compilation& compiled, std::span<const int> architectures);

}  // namespace lowbeam
