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

/// The pieces [first, end) of a task that is divided into `pieces`.
struct Portion {
  int64_t task;
  int64_t first;
  int64_t end;
  int64_t pieces;

  /// Returns the portion's first item and item count, which may be 0. Portions are cut at multiples of `multiple`.
  std::pair<int64_t, int64_t> of(int64_t items, int64_t multiple) const {
    const auto cut = [&](int64_t piece) { return std::min(round_up(items * piece / pieces, multiple), items); };
    return {cut(first), cut(end) - cut(first)};
  }
};

/// A call's handle on a thread pool, through which it runs its parallel loops. The calling thread is thread 0.
class PoolHandle {
 public:
  using Body = FunctionRef<void(const Portion&, int thread)>;

  /// With an `interruption`, any loop may throw `Interrupted` and leave tasks undone.
  explicit PoolHandle(ThreadPool& thread_pool, Interruption* interruption = nullptr);
  ~PoolHandle();
  PoolHandle(const PoolHandle&) = delete;
  PoolHandle& operator=(const PoolHandle&) = delete;

  int size() const { return size_; }

  /// Calls `body(task, thread)` for each task below `count`. Rethrows the exception of the lowest task that threw.
  void run(int64_t count, const auto& body) {
    run(count, 1, [&](const Portion& portion, int thread) { body(portion.task, thread); });
  }

  /// The same for tasks that can be split into `pieces` at some cost; it calls `body(portion, thread)`. Portions are
  /// whole tasks until little work remains, and then shrink so that all threads finish together.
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

  /// Each thread starts on its own range of a loop's `count` tasks. This is the first task of that range.
  int64_t first_task(int thread, int64_t count) const { return count * thread / size_; }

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
