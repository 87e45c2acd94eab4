#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/scratch.h"
#include "backends/cpu/threads/pool_handle.h"
#include "ir/graph.h"

namespace lowbeam::cpu {

/// An index into the plan's table of sizes. Each entry is evaluated once for each new set of input sizes.
enum class Size : int {};

class Step;

/// The state of one call of a plan.
struct Frame {
  const Kernels& kernels;
  std::span<const int64_t> sizes;
  std::span<std::byte* const> buffers;
  PoolHandle& pool;
  /// One for each thread of the pool.
  std::span<Scratch> scratch;
  /// The steps that run after the current one, as far as their sizes are known.
  std::span<const std::unique_ptr<const Step>> later_steps{};

  int64_t operator[](Size size) const { return sizes[static_cast<size_t>(size)]; }

  /// More tasks than threads, so that a slow thread does not hold up the rest.
  int64_t tasks_wanted() const { return pool.size() == 1 ? 1 : int64_t{4} * pool.size(); }
};

/// A view as a stack of matrices: its last two axes are rows and columns, and the others are batch axes.
struct Matrices {
  struct Axis {
    Size size;
    Size stride;
  };

  int buffer = 0;
  DType dtype = DType::kF32;
  Size offset{};
  /// Innermost first.
  std::vector<Axis> stack;
  Axis rows{};
  Axis columns{};

  int64_t count(const Frame& frame) const {
    int64_t matrices = 1;
    for (const Axis& axis : stack) matrices *= frame[axis.size];
    return matrices;
  }

  int64_t elements(const Frame& frame) const { return count(frame) * frame[rows.size] * frame[columns.size]; }

  /// The offset of a matrix from the first one, in elements.
  int64_t start(const Frame& frame, int64_t index) const {
    int64_t elements = 0;
    for (const Axis& axis : stack) {
      elements += index % frame[axis.size] * frame[axis.stride];
      index /= frame[axis.size];
    }
    return elements;
  }

  /// The first element of a stack of float32, which may be empty.
  float* stack_start(const Frame& frame) const {
    return reinterpret_cast<float*>(frame.buffers[buffer]) + frame[offset];
  }

  /// `shift` is a further offset, in elements.
  Matrix at(const Frame& frame, int64_t index, int64_t shift = 0) const {
    std::byte* data = frame.buffers[buffer] + (frame[offset] + start(frame, index) + shift) * size_of(dtype);
    return {data, dtype, frame[rows.stride], frame[columns.stride]};
  }
};

/// One parallel pass over memory. A step has no mutable state, so any number of sessions can run it at once.
class Step {
 public:
  virtual ~Step() = default;
  virtual void run(const Frame& frame) const = 0;

  /// The weights that this thread is likely to read first, which an earlier step can prefetch.
  virtual Lookahead first_weights(const Frame& /*frame*/, int /*thread*/) const { return {}; }
};

}  // namespace lowbeam::cpu
