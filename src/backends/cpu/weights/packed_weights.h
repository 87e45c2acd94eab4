#pragma once

#include <functional>
#include <vector>

#include "backends/cpu/plan.h"
#include "backends/cpu/weights/weight_supply.h"
#include "base/tensor.h"

namespace lowbeam::cpu {

/// All of a plan's weights, in memory of their own, in the order that its steps read them. Any number of sessions may
/// share them.
class Weights : public WeightSupply {
 public:
  /// Throws if they would fill the machine's memory.
  Weights(const Plan& plan, const std::function<Tensor(const ir::Weight&)>& source, PoolHandle& pool);

  /// Gives one of `plan.weights` new elements, of its type. No call may be under way.
  void set(size_t index, const Tensor& elements, PoolHandle& pool);

  void place(std::span<std::byte*> buffers) const override;

  /// Not so after a transform that rounds.
  bool can_read_back(size_t index) const { return winograd_tile(plan_.weights[index].layout) == 0; }
  /// The elements of one of `plan.weights`, as the source gave them.
  Tensor read_back(size_t index) const;

 private:
  const Plan& plan_;
  /// One for each of the plan's weight buffers.
  std::vector<Bytes> memory_;
};

}  // namespace lowbeam::cpu
