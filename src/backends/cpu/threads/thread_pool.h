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

/// Worker threads that any number of callers share, each through a `PoolHandle`. One worker sleeps for each caller
/// beyond the first, so that busy threads do not outnumber `size` unless the callers alone do.
class ThreadPool {
 public:
  /// `size` includes one calling thread. With `borrowed`, the pool starts its own threads only once borrowing fails.
  explicit ThreadPool(int size, BorrowedThreads borrowed = {});
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int size() const { return size_; }

 private:
  friend class PoolHandle;

  /// Between `enter` and `leave`, workers do not sleep between loops, because waking one can take milliseconds.
  LoopSlot& enter();
  void leave(LoopSlot& slot);
  /// Runs the tasks of a started loop on the calling thread and on any threads that are available.
  void work_on(Loop& loop);

  std::error_code start_workers();
  void worker_main(int thread);
  void wake();
  void stop_workers();

  const int size_;
  const BorrowedThreads borrowed_;
  const pid_t process_;
  std::unique_ptr<std::vector<std::thread>> workers_;
  /// The list only grows, so that workers can walk it at any time.
  std::atomic<LoopSlot*> slots_ = nullptr;
  std::atomic<uint32_t> round_ = 0;
  std::atomic<int> callers_ = 0;
  std::atomic<bool> has_workers_ = false;
  std::atomic<bool> is_borrowing_ = false;
  std::atomic<bool> is_stopping_ = false;
};

}  // namespace lowbeam::cpu
