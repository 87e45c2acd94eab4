#pragma once

#include <functional>
#include <vector>

#include "backends/cuda/nvidia/gpu.h"
#include "backends/cuda/plan.h"
#include "base/tensor.h"

namespace lowbeam::cuda {

/// A plan's weights, on a GPU. That must be current, and no call may be under way.
class Weights {
 public:
  /// Reads the source a piece at a time, and gives each piece's pages back if it is a mapped file.
  Weights(const Plan& plan, const Gpu& gpu, const std::function<Tensor(const ir::Weight&)>& source);

  /// Gives one of `plan.weights` new elements, of its type.
  void set(size_t index, const Tensor& elements);
  /// Its elements, on the host.
  Tensor read_back(size_t index) const;

  /// Sets the address of each weight buffer. Those never change.
  void place(std::span<std::byte*> buffers) const;

 private:
  const Plan& plan_;
  OwnStream stream_;
  /// One for each of the plan's weight buffers.
  std::vector<Bytes> memory_;
};

}  // namespace lowbeam::cuda
