#include "backends/cuda/nvidia/driver.h"

#include <nvrtc.h>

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

const Library& nvrtc() {
  static const Library library = [] {
    Library opened = from_toolkit("nvrtc");
    int major = 0;
    int minor = 0;
    reinterpret_cast<decltype(&nvrtcVersion)>(opened.function("nvrtcVersion"))(&major, &minor);
    opened.open_neighbour(fmt::format("libnvrtc-builtins.so.{}.{}", major, minor));
    return opened;
  }();
  return library;
}

RelaxedCapture::RelaxedCapture() { exchange(); }
RelaxedCapture::~RelaxedCapture() { exchange(); }

void RelaxedCapture::exchange() noexcept {
  static_assert(kRelaxed == CU_STREAM_CAPTURE_MODE_RELAXED);
  auto mode = static_cast<CUstreamCaptureMode>(other_mode_);
  ignoring_errors([&] { return LOWBEAM_FROM(driver(), cuThreadExchangeStreamCaptureMode)(&mode); });
  other_mode_ = mode;
}

void check(CUresult status, const char* call) {
  if (status == CUDA_SUCCESS) return;
  const char* meaning = nullptr;
  if (LOWBEAM_FROM(driver(), cuGetErrorString)(status, &meaning) != CUDA_SUCCESS) meaning = "an unknown error";
  fail("CUDA's {} failed with {}: {}", call, static_cast<int>(status), meaning);
}

}  // namespace lowbeam::cuda
