#pragma once

#include <functional>
#include <vector>

#include "backends/cuda/nvidia/gpu.h"
#include "backends/cuda/plan.h"
#include "base/tensor.h"

namespace lowbeam::cuda {

/// A plan's weights on a GPU. The members need that GPU to be current, and no call to be running.
class Weights {
 public:
  /// Uploads each weight in pieces, and releases each piece's pages if they belong to a mapped file.
  Weights(const Plan& plan, const Gpu& gpu, const std::function<Tensor(const ir::Weight&)>& source);

  /// Replaces the elements of `plan.weights[index]`. They must have that weight's type.
  void set(size_t index, const Tensor& elements);
  /// Copies a weight to the host.
  Tensor read_back(size_t index) const;

  /// Sets the address of each weight buffer in `buffers`. These addresses never change.
  void place(std::span<std::byte*> buffers) const;

 private:
  const Plan& plan_;
  OwnStream stream_;
  /// One for each of the plan's weight buffers.
  std::vector<Bytes> memory_;
};

}  // namespace lowbeam::cuda
