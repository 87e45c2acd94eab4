#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "cpu/runtime/thread_pool.h"

namespace lowbeam {

/// Where an engine runs, and how.
struct Device {
  /// The number of an NVIDIA GPU; none for the CPU.
  std::optional<int> gpu{};
  /// On a GPU, whether float32 products and convolutions may round their factors to TF32's 10 bits.
  bool allows_tf32 = false;
  /// By default, one for each processor that the process may use.
  std::optional<int> threads{};
  cpu::BorrowedThreads borrowed{};
};

/// Of "cpu", "cuda" or "cuda:1". Throws at any other name.
std::optional<int> gpu_named(std::string_view name);
std::string name_of_device(std::optional<int> gpu);

/// What a call to an engine on a GPU has besides its inputs.
struct Call {
  /// A `cudaStream_t`. The work follows what is on it, and the outputs are for use on it.
  uintptr_t stream = 0;
  /// Otherwise they are copied to the host, and the call waits for that.
  bool leaves_outputs_on_gpu = false;
};

}  // namespace lowbeam
