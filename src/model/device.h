#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "backends/cpu/threads/borrowed_threads.h"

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
  /// On the CPU, the most bytes for packed weights and the values of a call. Weights then stay in their files, and are
  /// packed as they are used.
  std::optional<int64_t> memory_limit{};
  /// On the CPU, whether packed weights are shared with all other engines that ask for it. Such an engine keeps nothing
  /// else of its weights, so they can be neither saved nor replaced.
  bool shares_weights = false;
};

/// Of "cpu", "cuda" or "cuda:1". Throws at any other name.
std::optional<int> gpu_named(std::string_view name);
std::string name_of_device(std::optional<int> gpu);

/// Of "4GB", "1.5 GiB", "512M" or "1000000". Throws at anything else.
int64_t bytes_named(std::string_view text);

}  // namespace lowbeam
