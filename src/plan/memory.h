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

/// Which scratch buffers share a place in the arena. That is decided once, for all sizes; a call only adds up how
/// large each place has to be.
class MemoryPlan {
 public:
  MemoryPlan() = default;
  explicit MemoryPlan(std::vector<Lifetime> lifetimes);

  /// Sets the offset of each scratch buffer, at its own index, and gives the size of the arena.
  int64_t lay_out(const sym::Bindings& sizes, std::span<int64_t> offsets) const;

 private:
  /// The buffers of each place, in order of time.
  std::vector<std::vector<Lifetime>> slots_;
};

}  // namespace lowbeam::plan
