#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "base/checked.h"
#include "base/function_ref.h"

namespace lowbeam::cpu {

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

/// Has up to `threads` threads of another library, the caller among them, each call `work` with a number of its own
/// below that, and waits for them.
using BorrowedThreads = std::function<void(int threads, FunctionRef<void(int thread)> work)>;

/// Threads for parallel loops. One caller at a time may use it, and that caller is thread 0.
///
/// Each thread starts on a run of neighbouring tasks, and then helps the others with theirs. The caller waits for
/// tasks, never for threads, so one that is asleep or descheduled only costs its help.
class ThreadPool {
 public:
  /// While one of these lives, threads do not go to sleep between loops. Waking one can take milliseconds.
  class OnCall {
   public:
    explicit OnCall(ThreadPool& pool);
    ~OnCall();
    OnCall(const OnCall&) = delete;
    OnCall& operator=(const OnCall&) = delete;

   private:
    ThreadPool& pool_;
  };

  /// It starts threads of its own unless it can borrow them.
  explicit ThreadPool(int threads, BorrowedThreads borrowed = {});
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int size() const { return size_; }

  /// Calls `body(task, thread)` for each task below `count`. If any throw, the lowest one's exception is passed on.
  template <class Body>
  void run(int64_t count, const Body& body) {
    run(count, 1, [&](const Portion& portion, int thread) { body(portion.task, thread); });
  }

  /// The same for tasks that can be cut into `pieces`, at some cost: calls `body(portion, thread)`. A portion is a
  /// whole task until the work runs short. Then they get smaller, so that all threads finish together.
  template <class Body>
  void run(int64_t count, int64_t pieces, const Body& body) {
    if (count * pieces > 1 && size_ > 1) {
      share(count, pieces, body);
    } else {
      for (int64_t task = 0; task < count; ++task) body(Portion{task, 0, pieces, pieces}, 0);
    }
  }

 private:
  using Call = FunctionRef<void(const Portion&, int thread)>;
  class Crew;

  void share(int64_t count, int64_t pieces, Call call);

  int size_;
  std::unique_ptr<Crew> crew_;
};

}  // namespace lowbeam::cpu
