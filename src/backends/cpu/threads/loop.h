#pragma once

#include <atomic>
#include <exception>
#include <mutex>
#include <vector>

#include "backends/cpu/threads/pool_handle.h"

namespace lowbeam::cpu {

/// A work-stealing parallel loop, which one caller reuses for all its loops and any thread can help with. Each thread
/// starts on its own range of consecutive tasks, and then steals from the other threads' ranges.
///
/// A thread relies on a loop's description only while it holds one of that loop's tasks, and the caller replaces the
/// description only when all tasks are done. So a thread that arrives late, even several loops late, does no harm.
class Loop {
 public:
  explicit Loop(int threads) : shares_(threads) {}

  /// `body` must stay alive until `finish` returns.
  void start(int64_t tasks, int64_t pieces, const PoolHandle::Body& body);
  /// Runs tasks until none is left to claim.
  void work(int thread);
  /// Waits for tasks, never for threads, so a sleeping or descheduled thread that holds no task delays nothing.
  void wait() const;
  /// Waits, and then rethrows the exception of the lowest-numbered task that threw, if any did.
  void finish();

 private:
  /// One thread's unclaimed pieces: the range [end - left, end).
  struct alignas(64) Share {
    std::atomic<int64_t> left = 0;
    std::atomic<int64_t> end = 0;
  };

  int64_t pieces_to_claim(const Share& share, int64_t left) const;
  void perform(int64_t first, int64_t count, int thread);
  void perform(const Portion& portion, int thread);

  alignas(64) std::atomic<int64_t> unfinished_ = 0;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  int64_t failed_task_ = 0;
  alignas(64) std::vector<Share> shares_;
  const PoolHandle::Body* body_ = nullptr;
  std::atomic<int64_t> pieces_ = 1;
};

/// A node in a thread pool's linked list of loops. One caller at a time owns it.
struct LoopSlot {
  Loop loop;
  LoopSlot* next;
  std::atomic<bool> is_taken = true;
};

}  // namespace lowbeam::cpu
