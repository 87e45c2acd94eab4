#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "backends/cpu/plan.h"
#include "backends/cpu/weights/weight_supply.h"
#include "base/tensor.h"

namespace lowbeam::cpu {

/// A plan's weights, which never change. They come from a store for the whole process, whose key is a weight's
/// elements and layout. So any number of plans have one packed copy between them, which goes with the last of them.
class SharedWeights : public WeightSupply {
 public:
  /// Throws if the new ones would fill the machine's memory.
  SharedWeights(const Plan& plan, const std::function<Tensor(const ir::Weight&)>& source, PoolHandle& pool);

  void place(std::span<std::byte*> buffers) const override;

 private:
  const Plan& plan_;
  /// One for each of the plan's weight buffers.
  std::vector<std::shared_ptr<const Bytes>> memory_;
};

}  // namespace lowbeam::cpu
