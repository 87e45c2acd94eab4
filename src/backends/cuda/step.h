#pragma once

#include <functional>
#include <span>
#include <string>

#include "backends/cuda/nvidia/stream.h"
#include "sym/bindings.h"

namespace lowbeam::cuda {

class Context;

/// An error that a kernel found in its data. It must match `Fault` in `codegen/device/elements.cuh`.
struct Fault {
  int64_t has_happened;
  int64_t index;
};

/// Everything that differs between calls with the same sizes.
struct Frame {
  Stream stream;
  std::span<std::byte* const> buffers;
  std::byte* workspace;
  Fault* faults;
};

/// A step, prepared for one set of sizes. `start` only enqueues work, so it can be captured in a CUDA graph.
struct Launch {
  std::function<void(const Frame&)> start = [](const Frame&) {};
  int64_t workspace = 0;
  /// Why no library runs the step, if one was meant to.
  std::string fallback{};
};

struct Address {
  int buffer;
  sym::Expr bytes;
};

/// One kernel or library call, for all sizes.
class Step {
 public:
  virtual ~Step() = default;
  virtual Launch prepare(Context& context, const sym::Bindings& sizes) const = 0;
};

}  // namespace lowbeam::cuda
