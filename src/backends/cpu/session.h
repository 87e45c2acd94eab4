#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backends/cpu/output_memory.h"
#include "backends/cpu/plan.h"
#include "backends/cpu/weights/weight_supply.h"
#include "base/tensor.h"
#include "plan/call.h"

namespace lowbeam::cpu {

/// What changes while a plan runs: the arena, and the sizes of the last call. It serves one caller at a time.
class Session {
 public:
  explicit Session(const Plan& plan);

  /// The sizes of the last call, including the sizes that depend on data.
  const sym::Bindings& bindings() const { return bindings_; }

  std::vector<Tensor> run(WeightSupply& weights, PoolHandle& pool, const plan::Call& call);

 private:
  /// The memory of one segment.
  struct Arena {
    Bytes bytes;
    std::optional<sym::Bindings> laid_out_for;
    /// What the arena and the segment's outputs may take at those sizes.
    int64_t footprint = 0;
  };

  void resize(int segment, WeightSupply& weights);
  void run_steps(int index, WeightSupply& weights, PoolHandle& pool, std::span<plan::StepTime> step_times);

  const Plan& plan_;
  std::vector<Scratch> scratch_;
  std::vector<Arena> arenas_;
  std::vector<OutputMemory> outputs_;
  /// The sum of the arenas' footprints.
  int64_t footprint_ = 0;
  sym::Bindings bindings_;
  std::vector<int64_t> sizes_;
  std::vector<std::byte*> buffers_;
};

}  // namespace lowbeam::cpu
