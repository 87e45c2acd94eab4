// Calls into the driver, for the files of this folder.
#pragma once

#include <cuda.h>

#include "backends/cuda/nvidia/library.h"
#include "backends/cuda/nvidia/stream.h"

namespace lowbeam::cuda {

/// That of the headers. The libraries have it in their names.
inline constexpr int kCudaMajor = CUDA_VERSION / 1000;

const Library& driver();

/// Opens one of the CUDA toolkit's libraries, such as "nvrtc", in the version of the headers.
Library from_toolkit(std::string_view name);

/// Throws unless the status is success.
void check(CUresult status, const char* call);

inline CUstream native(Stream stream) {
  return reinterpret_cast<CUstream>(stream);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace lowbeam::cuda

#define LOWBEAM_DRIVER(name, ...) check(LOWBEAM_FROM(driver(), name)(__VA_ARGS__), #name)

/// For destructors. They fail only if the GPU has, which the next call will report, or if the process is ending.
#define LOWBEAM_RELEASE(name, ...) static_cast<void>(LOWBEAM_FROM(driver(), name)(__VA_ARGS__))
