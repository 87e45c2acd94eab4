#pragma once

#include <functional>
#include <vector>

#include "base/tensor.h"
#include "cpu/plan.h"

namespace lowbeam::cpu {

/// A plan's weights, copied into memory of their own in the order and layout that its steps read them.
class Weights {
 public:
  /// Reads the source a small piece at a time, and gives each piece's pages back if it is a mapped file.
  Weights(const Plan& plan, const std::function<Tensor(const ir::Weight&)>& source, ThreadPool& pool);

  /// Gives one of `plan.weights` new elements, of its type. No call may be under way.
  void set(size_t index, const Tensor& elements, ThreadPool& pool);

  /// Sets the address of each weight buffer.
  void place(std::span<std::byte*> buffers) const;

  /// Not so after a transform that rounds.
  bool can_read_back(size_t index) const { return winograd_tile(plan_.weights[index].layout) == 0; }
  /// The elements of one of `plan.weights`, as the source gave them.
  Tensor read_back(size_t index) const;

 private:
  const Plan& plan_;
  /// One for each of the plan's weight buffers.
  std::vector<Bytes> memory_;
};

/// A dense copy, made in the same frugal way.
Tensor owned_copy(const Tensor& source, ThreadPool& pool);

}  // namespace lowbeam::cpu
