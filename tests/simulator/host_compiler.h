// Compiles kernels with the host compiler, and caches them on disk.
#pragma once

#include <span>
#include <string>

#include "simulator/block.h"

namespace lowbeam::simulator {

struct Module {
  std::string source;
  /// The kernel's name, or empty until `cuModuleGetFunction` has been called.
  std::string name{};
  /// Null until the module has been compiled.
  const SimulatedKernel* kernel = nullptr;
};

/// Sets each module's `kernel`, which stays loaded. The modules that miss the cache are compiled together, since
/// starting the compiler takes longer than compiling a kernel.
///
/// The cache is `lowbeam/simulator` in `XDG_CACHE_HOME` or `~/.cache`, or else in the build folder. Processes may share
/// it, and it may be deleted between runs. If it cannot be written, the kernels are compiled each time.
void compile_for_host(std::span<Module* const> modules);

}  // namespace lowbeam::simulator
