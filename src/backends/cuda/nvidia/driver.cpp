#include "backends/cuda/nvidia/driver.h"

#include "base/error.h"

namespace lowbeam::cuda {

const Library& driver() {
  static const Library library("libcuda.so.1", "install NVIDIA's driver, or use the device 'cpu'");
  return library;
}

Library from_toolkit(std::string_view name) {
  return {fmt::format("lib{}.so.{}", name, kCudaMajor),
          fmt::format("install PyTorch for CUDA {0}, or the CUDA {0} toolkit", kCudaMajor)};
}

void check(CUresult status, const char* call) {
  if (status == CUDA_SUCCESS) return;
  const char* meaning = nullptr;
  if (LOWBEAM_FROM(driver(), cuGetErrorString)(status, &meaning) != CUDA_SUCCESS) meaning = "an unknown error";
  fail("CUDA's {} failed with {}: {}", call, static_cast<int>(status), meaning);
}

}  // namespace lowbeam::cuda
