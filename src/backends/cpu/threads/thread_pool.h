#pragma once

#include <sys/types.h>

#include <atomic>
#include <memory>
#include <system_error>
#include <thread>
#include <vector>

#include "backends/cpu/threads/borrowed_threads.h"

namespace lowbeam::cpu {

class Loop;
struct LoopSlot;

/// Helper threads, which any number of callers share, each through a `PoolHandle`. For each caller beyond the first
/// one helper rests, so that busy threads do not outnumber `size` until the callers alone do.
class ThreadPool {
 public:
  /// `size` counts one caller. It starts threads of its own when it first cannot borrow them.
  explicit ThreadPool(int size, BorrowedThreads borrowed = {});
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int size() const { return size_; }

 private:
  friend class PoolHandle;

  /// From `enter` to `leave`, helpers do not go to sleep between loops. Waking one can take milliseconds.
  LoopSlot& enter();
  void leave(LoopSlot& slot);
  /// Does the tasks of a loop that has been started, with whatever help there is.
  void work_on(Loop& loop);

  std::error_code start_workers();
  void worker_main(int thread);
  void wake();
  void stop_workers();

  const int size_;
  const BorrowedThreads borrowed_;
  const pid_t process_;
  std::unique_ptr<std::vector<std::thread>> workers_;
  /// A list that only grows, so that helpers can walk it at any time.
  std::atomic<LoopSlot*> slots_ = nullptr;
  std::atomic<uint32_t> round_ = 0;
  std::atomic<int> callers_ = 0;
  std::atomic<bool> has_workers_ = false;
  std::atomic<bool> is_borrowing_ = false;
  std::atomic<bool> is_stopping_ = false;
};

}  // namespace lowbeam::cpu
