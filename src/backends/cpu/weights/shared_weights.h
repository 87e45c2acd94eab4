#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "backends/cpu/plan.h"
#include "backends/cpu/weights/weight_supply.h"
#include "base/tensor.h"

namespace lowbeam::cpu {

/// A plan's immutable weights, taken from a process-wide store that is keyed by a weight's contents and layout. Any
/// number of plans therefore share one packed copy, which is freed with the last of them.
class SharedWeights : public WeightSupply {
 public:
  /// Throws if the weights that are not yet in the store would fill the machine's memory.
  SharedWeights(const Plan& plan, const std::function<Tensor(const ir::Weight&)>& source, PoolHandle& pool);

  void place(std::span<std::byte*> buffers) const override;

 private:
  const Plan& plan_;
  /// One for each of the plan's weight buffers.
  std::vector<std::shared_ptr<const Bytes>> memory_;
};

}  // namespace lowbeam::cpu
