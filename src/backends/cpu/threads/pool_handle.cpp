#include "backends/cpu/threads/pool_handle.h"

#include <atomic>

#include "backends/cpu/threads/interruption.h"
#include "backends/cpu/threads/loop.h"
#include "backends/cpu/threads/thread_pool.h"
#include "base/error.h"

namespace lowbeam::cpu {

PoolHandle::PoolHandle(ThreadPool& thread_pool, Interruption* interruption)
    : thread_pool_(thread_pool), size_(thread_pool.size()), interruption_(interruption), slot_(thread_pool.enter()) {}

PoolHandle::~PoolHandle() { thread_pool_.leave(slot_); }

void PoolHandle::check_interruption() {
  if (interruption_ != nullptr) interruption_->check();
}

void PoolHandle::share(int64_t count, int64_t pieces, Body body) {
  std::atomic<bool> is_interrupted = false;
  const auto unless_interrupted = [&](const Portion& portion, int thread) {
    if (is_interrupted.load(std::memory_order_relaxed)) return;
    try {
      if (thread == 0) check_interruption();
      body(portion, thread);
    } catch (const Interrupted&) {
      is_interrupted = true;
    }
  };
  const Body guarded = unless_interrupted;
  slot_.loop.start(count, pieces, guarded);
  thread_pool_.work_on(slot_.loop);
  slot_.loop.finish();
  if (is_interrupted) throw Interrupted();
}

}  // namespace lowbeam::cpu
