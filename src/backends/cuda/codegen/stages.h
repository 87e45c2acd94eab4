// Fusion across views. A fusion group ends wherever a value has several users, or passes through a reshape, a permute
// or a roll. But if whole rows stay together, the kernel that reads a row can compute it just as well as look it up.
#pragma once

#include <vector>

#include "plan/schedule.h"

namespace lowbeam::cuda {

/// A task, with the earlier ones that run inside its kernel.
struct Stage {
  plan::Task task;
  /// For a copy that rolls this axis: at index i it reads the operand at (i + shift) % length.
  int rolled_axis = -1;
  sym::Expr shift = 0;
  /// Whether the result is written to memory. A producer's is only if other tasks read it too.
  bool is_stored = true;
  /// Each computes the buffer of one operand, in dense rows as long as this task's. The leading axes of its views are
  /// in the order of that buffer.
  std::vector<Stage> producers{};

  const Stage* producer_of(const plan::View& operand) const;
  /// This stage and all within it, each after its producers.
  std::vector<const Stage*> flattened() const;
};

/// Whether the task is a copy, or consists of elementwise and row operations.
bool is_fused(const plan::Task& task);

/// Moves each fused task into the kernel of the first that reads its result, where that saves a pass over memory.
std::vector<Stage> inline_producers(const std::vector<plan::Buffer>& buffers, std::vector<plan::Task> tasks);

}  // namespace lowbeam::cuda
