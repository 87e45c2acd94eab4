#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "sym/bindings.h"

namespace lowbeam::plan {

/// A scratch buffer, and the first and last step that touch it.
struct Lifetime {
  int buffer;
  sym::Expr bytes;
  int first_step;
  int last_step;
};

/// Assigns scratch buffers to slots of an arena; buffers with disjoint lifetimes can share a slot. The assignment is
/// made once for all sizes, so a call only computes how large each slot must be.
class MemoryPlan {
 public:
  MemoryPlan() = default;
  explicit MemoryPlan(std::vector<Lifetime> lifetimes);

  /// Writes each scratch buffer's offset to `offsets[buffer]`, and returns the size of the arena.
  int64_t lay_out(const sym::Bindings& sizes, std::span<int64_t> offsets) const;

 private:
  /// The buffers in each slot, ordered by lifetime.
  std::vector<std::vector<Lifetime>> slots_;
};

}  // namespace lowbeam::plan
