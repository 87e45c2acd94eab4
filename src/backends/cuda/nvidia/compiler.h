// From CUDA C++ to machine code, by NVRTC. This needs no GPU.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace lowbeam::cuda {

/// The first with bfloat16.
inline constexpr int kOldestArchitecture = 80;

/// One kernel. It may include the files of `codegen/device` by their bare names.
struct Source {
  std::string name;
  std::string text;
};

/// A binary for each, where `architecture` is 90 for sm_90. Those that the cache lacks are compiled side by side.
std::vector<std::string> compile(std::span<const Source> sources, int architecture);

}  // namespace lowbeam::cuda
