// Calls into the CUDA driver. Only the files of this folder include it.
#pragma once

#include <cuda.h>

#include <exception>

#include "backends/cuda/nvidia/library.h"
#include "backends/cuda/nvidia/stream.h"

namespace lowbeam::cuda {

/// The major version of the CUDA headers, which is part of the libraries' file names.
inline constexpr int kCudaMajor = CUDA_VERSION / 1000;

const Library& driver();

/// Opens one of the CUDA toolkit's libraries, such as "nvrtc", in the version of the headers.
Library from_toolkit(std::string_view name);

/// NVRTC, with the library of built-in functions that it opens by name alone. cuDNN needs both too.
const Library& nvrtc();

/// Throws unless the status is success.
void check(CUresult status, const char* call);

inline CUstream native(Stream stream) {
  return reinterpret_cast<CUstream>(stream);  // NOLINT(performance-no-int-to-ptr)
}

/// Even finding the driver's function may throw, which a destructor must not.
void ignoring_errors(const auto& call) noexcept {
  try {
    static_cast<void>(call());
  } catch (const std::exception&) {
    return;
  }
}

}  // namespace lowbeam::cuda

#define LOWBEAM_DRIVER(name, ...) check(LOWBEAM_FROM(driver(), name)(__VA_ARGS__), #name)

/// For destructors, which ignore errors. A release fails only after a GPU failure, which the next call reports, or
/// while the process exits.
#define LOWBEAM_RELEASE(name, ...)                    \
  ignoring_errors([&] {                               \
    const RelaxedCapture relaxed;                     \
    return LOWBEAM_FROM(driver(), name)(__VA_ARGS__); \
  })
