#pragma once

#include <atomic>
#include <exception>
#include <mutex>
#include <vector>

#include "backends/cpu/threads/pool_handle.h"

namespace lowbeam::cpu {

/// Where one caller puts its parallel loops, one after another, for any thread to help with. Each thread starts on a
/// run of neighbouring tasks, and then helps the others with theirs.
///
/// A thread relies on a loop's description only while it holds one of that loop's tasks, and the caller replaces the
/// description only when all tasks are done. So a thread that arrives late, even loops late, does no harm.
class Loop {
 public:
  explicit Loop(int threads) : shares_(threads) {}

  /// `body` must last until `finish`.
  void start(int64_t tasks, int64_t pieces, const PoolHandle::Body& body);
  /// Does tasks until none is left to claim.
  void work(int thread);
  /// Waits for tasks, never for threads, so one that is asleep or descheduled only costs its help.
  void wait() const;
  /// Waits. If any task has thrown, the lowest one's exception is passed on.
  void finish();

 private:
  /// The pieces from `end - left` up to `end`.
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

/// A loop in a thread pool's list, which one caller at a time has to itself.
struct LoopSlot {
  Loop loop;
  LoopSlot* next;
  std::atomic<bool> is_taken = true;
};

}  // namespace lowbeam::cpu
