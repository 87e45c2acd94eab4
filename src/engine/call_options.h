#pragma once

#include <cstdint>
#include <functional>

#include "plan/call.h"

namespace lowbeam {

/// What a call to an engine has besides its inputs.
struct CallOptions {
  /// For an engine on a GPU, a `cudaStream_t`. The work follows what is on it, and the outputs are for use on it.
  uintptr_t stream = 0;
  /// If this is false, the outputs are copied to the host, and the call waits for that.
  bool leaves_outputs_on_gpu = false;
  /// The tensors that it returns must share no memory with an input or with each other.
  plan::OutputPlacer placer{};
  /// Polled some twenty times a second on the caller's thread, while the call waits for the engine or runs on the CPU.
  /// If it returns true, the call throws `Interrupted`.
  std::function<bool()> should_stop{};
};

}  // namespace lowbeam
