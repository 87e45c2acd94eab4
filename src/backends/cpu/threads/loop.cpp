#include "backends/cpu/threads/loop.h"

#include <utility>

#include "backends/cpu/threads/spin.h"

namespace lowbeam::cpu {

void Loop::start(int64_t tasks, int64_t pieces, const PoolHandle::Body& body) {
  const int64_t count = tasks * pieces;
  body_ = &body;
  pieces_.store(pieces, std::memory_order_relaxed);
  unfinished_.store(count, std::memory_order_relaxed);
  int64_t first = 0;
  for (size_t thread = 0; thread < shares_.size(); ++thread) {
    const int64_t end = count * static_cast<int64_t>(thread + 1) / std::ssize(shares_);
    shares_[thread].end.store(end, std::memory_order_relaxed);
    shares_[thread].left.store(end - std::exchange(first, end), std::memory_order_release);
  }
}

void Loop::wait() const {
  while (!spin_until([this] { return unfinished_.load(std::memory_order_acquire) == 0; })) {
  }
}

void Loop::finish() {
  wait();
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

// Claims the rest of the next task, but no more than half of what is left.
int64_t Loop::pieces_to_claim(const Share& share, int64_t left) const {
  const int64_t pieces = pieces_.load(std::memory_order_relaxed);
  const int64_t next = std::max<int64_t>(share.end.load(std::memory_order_relaxed) - left, 0);
  return std::min(pieces - next % pieces, (left + 1) / 2);
}

void Loop::work(int thread) {
  int64_t done = 0;
  for (size_t i = 0; i < shares_.size(); ++i) {
    Share& share = shares_[(thread + i) % shares_.size()];
    for (int64_t left = share.left.load(std::memory_order_relaxed); left > 0;) {
      const int64_t count = pieces_to_claim(share, left);
      if (!share.left.compare_exchange_weak(left, left - count, std::memory_order_acquire, std::memory_order_relaxed)) {
        continue;
      }
      perform(share.end.load(std::memory_order_relaxed) - left, count, thread);
      left -= count;
      done += count;
    }
  }
  if (done > 0) unfinished_.fetch_sub(done, std::memory_order_release);
}

// A claim may span several tasks, if it was sized using an earlier loop's description.
void Loop::perform(int64_t first, int64_t count, int thread) {
  const int64_t pieces = pieces_.load(std::memory_order_relaxed);
  for (int64_t task = first / pieces; task * pieces < first + count; ++task) {
    const int64_t start = first - task * pieces;
    perform({task, std::max<int64_t>(start, 0), std::min(start + count, pieces), pieces}, thread);
  }
}

void Loop::perform(const Portion& portion, int thread) {
  try {
    (*body_)(portion, thread);
  } catch (...) {
    const std::lock_guard lock(failure_mutex_);
    if (failure_ && failed_task_ < portion.task) return;
    failure_ = std::current_exception();
    failed_task_ = portion.task;
  }
}

}  // namespace lowbeam::cpu
