#pragma once

#include <functional>
#include <span>

#include "backends/cuda/nvidia/stream.h"
#include "sym/bindings.h"

namespace lowbeam::cuda {

class Context;

/// What a kernel found wrong with its data. `device/elements.cuh` has its twin.
struct Fault {
  int64_t has_happened;
  int64_t index;
};

/// All that differs between calls of the same sizes.
struct Frame {
  Stream stream;
  std::span<std::byte* const> buffers;
  std::byte* workspace;
  Fault* faults;
};

/// A step, for one set of sizes. Starting it only puts work on the stream, so it can be recorded.
struct Launch {
  std::function<void(const Frame&)> start = [](const Frame&) {};
  int64_t workspace = 0;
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
