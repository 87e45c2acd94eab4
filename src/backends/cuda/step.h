#pragma once

#include <functional>
#include <span>
#include <string>

#include "backends/cuda/nvidia/stream.h"
#include "sym/bindings.h"

namespace lowbeam::cuda {

class Context;

// A plan suits any GPU, so what its choice of kernels needs to know of one is a symbol, which each call binds.
inline sym::Expr gpu_architecture() { return sym::Expr::symbol("gpu.architecture", {80, 9999}); }
inline sym::Expr gpu_multiprocessors() { return sym::Expr::symbol("gpu.multiprocessors", {1, 1 << 16}); }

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
  /// It is empty if the step has nothing to do at these sizes.
  std::function<void(const Frame&)> start{};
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
