#pragma once

#include <functional>
#include <vector>

#include "backends/cpu/plan.h"
#include "backends/cpu/weights/weight_supply.h"
#include "base/tensor.h"

namespace lowbeam::cpu {

/// A private copy of all of a plan's weights, in the layouts that its steps read. Any number of sessions may share it.
class Weights : public WeightSupply {
 public:
  /// Throws if the weights would fill the machine's memory.
  Weights(const Plan& plan, const std::function<Tensor(const ir::Weight&)>& source, PoolHandle& pool);

  /// Replaces the elements of `plan.weights[index]` by others of the same type. No call may be running.
  void set(size_t index, const Tensor& elements, PoolHandle& pool);

  void place(std::span<std::byte*> buffers) const override;

  /// False for Winograd layouts, whose transform is lossy.
  bool can_read_back(size_t index) const { return winograd_tile(plan_.weights[index].layout) == 0; }
  /// The elements of `plan.weights[index]`, as the source gave them.
  Tensor read_back(size_t index) const;

 private:
  const Plan& plan_;
  /// One for each of the plan's weight buffers.
  std::vector<Bytes> memory_;
};

}  // namespace lowbeam::cpu
