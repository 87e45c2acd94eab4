// Compiles CUDA C++ to machine code with NVRTC. This needs no GPU.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace lowbeam::cuda {

/// The first architecture with bfloat16.
inline constexpr int kOldestArchitecture = 80;

/// The source of one kernel. It may include the files of `codegen/device` by their bare names.
struct Source {
  std::string name;
  std::string text;
};

/// Returns a binary for each source. `architecture` is 90 for sm_90. Sources that miss the cache compile in parallel.
std::vector<std::string> compile(std::span<const Source> sources, int architecture);

}  // namespace lowbeam::cuda
