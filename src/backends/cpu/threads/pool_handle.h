#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/checked.h"
#include "base/function_ref.h"

namespace lowbeam::cpu {

class ThreadPool;
class Interruption;
struct LoopSlot;

/// The pieces of a task from `first` up to `end`, out of `pieces`.
struct Portion {
  int64_t task;
  int64_t first;
  int64_t end;
  int64_t pieces;

  /// Where it starts among the task's items, and how many it has, which may be none. Cuts fall on a `multiple`.
  std::pair<int64_t, int64_t> of(int64_t items, int64_t multiple) const {
    const auto cut = [&](int64_t piece) { return std::min(round_up(items * piece / pieces, multiple), items); };
    return {cut(first), cut(end) - cut(first)};
  }
};

/// One caller's use of a thread pool, for the parallel loops of one call. That caller is thread 0.
class PoolHandle {
 public:
  using Body = FunctionRef<void(const Portion&, int thread)>;

  /// With an `interruption`, any loop may throw `Interrupted` and leave tasks undone.
  explicit PoolHandle(ThreadPool& thread_pool, Interruption* interruption = nullptr);
  ~PoolHandle();
  PoolHandle(const PoolHandle&) = delete;
  PoolHandle& operator=(const PoolHandle&) = delete;

  int size() const { return size_; }

  /// Calls `body(task, thread)` for each task below `count`. If any throw, the lowest one's exception is passed on.
  void run(int64_t count, const auto& body) {
    run(count, 1, [&](const Portion& portion, int thread) { body(portion.task, thread); });
  }

  /// The same for tasks that can be cut into `pieces`, at some cost: calls `body(portion, thread)`. A portion is a
  /// whole task until the work runs short. Then they get smaller, so that all threads finish together.
  void run(int64_t count, int64_t pieces, const auto& body) {
    if (count * pieces > 1 && size_ > 1) {
      share(count, pieces, body);
      return;
    }
    for (int64_t task = 0; task < count; ++task) {
      check_interruption();
      body(Portion{task, 0, pieces, pieces}, 0);
    }
  }

  /// For thread 0 only.
  void check_interruption();

 private:
  void share(int64_t count, int64_t pieces, Body body);

  ThreadPool& thread_pool_;
  int size_;
  Interruption* interruption_;
  LoopSlot& slot_;
};

}  // namespace lowbeam::cpu
