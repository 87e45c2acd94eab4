#include "backends/cpu/threads/thread_pool.h"

#include <unistd.h>

#include <system_error>
#include <tuple>
#include <utility>

#include "backends/cpu/threads/loop.h"
#include "backends/cpu/threads/spin.h"
#include "base/error.h"

namespace lowbeam::cpu {

ThreadPool::ThreadPool(int size, BorrowedThreads borrowed)
    : size_(size),
      borrowed_(std::move(borrowed)),
      process_(getpid()),
      workers_(std::make_unique<std::vector<std::thread>>()) {
  if (borrowed_) return;
  if (const std::error_code error = start_workers()) {
    stop_workers();
    fail("cannot start {} threads: {}; ask for fewer", size, error.message());
  }
}

std::error_code ThreadPool::start_workers() {
  try {
    for (int thread = 1; thread < size_; ++thread) workers_->emplace_back([this, thread] { worker_main(thread); });
  } catch (const std::system_error& error) {
    return error.code();
  }
  return {};
}

ThreadPool::~ThreadPool() {
  if (getpid() != process_) {  // after a fork the workers exist only in the parent, and joining one would never return
    std::ignore = workers_.release();
    return;
  }
  stop_workers();
  for (const LoopSlot* slot = slots_; slot != nullptr;) delete std::exchange(slot, slot->next);
}

LoopSlot& ThreadPool::enter() {
  LoopSlot* slot = slots_;
  while (slot != nullptr && slot->is_taken.exchange(true)) slot = slot->next;
  if (slot == nullptr) {
    slot = new LoopSlot{Loop(size_), slots_};
    while (!slots_.compare_exchange_weak(slot->next, slot)) {
    }
  }
  ++callers_;
  return *slot;
}

void ThreadPool::leave(LoopSlot& slot) {
  slot.is_taken = false;
  if (--callers_ < size_) callers_.notify_all();
}

void ThreadPool::work_on(Loop& loop) {
  if (borrowed_) {
    const auto work = [&](int thread) {
      loop.work(thread);
      if (thread == 0) loop.wait();
    };
    const bool has_borrowed = borrowed_(size_, work);
    is_borrowing_.store(has_borrowed, std::memory_order_relaxed);
    if (has_borrowed) return;
    // Failing to start workers is harmless here: the loop completes with any number of them.
    if (!has_workers_.exchange(true)) std::ignore = start_workers();
  }
  if (callers_.load(std::memory_order_relaxed) < size_) wake();
  loop.work(0);
}

void ThreadPool::worker_main(int thread) {
  for (uint32_t seen = round_; !is_stopping_; seen = round_) {
    if (const int callers = callers_; thread + callers > size_) {
      callers_.wait(callers);
      continue;
    }
    for (LoopSlot* slot = slots_; slot != nullptr; slot = slot->next) slot->loop.work(thread);
    while (!spin_until([&] { return round_.load(std::memory_order_relaxed) != seen; })) {
      const int callers = callers_.load(std::memory_order_relaxed);
      if (callers == 0 || is_borrowing_.load(std::memory_order_relaxed)) round_.wait(seen);
      if (thread + callers > size_) break;
    }
  }
}

void ThreadPool::wake() {
  ++round_;
  round_.notify_all();
}

void ThreadPool::stop_workers() {
  is_stopping_ = true;
  wake();
  for (std::thread& worker : *workers_) worker.join();
}

}  // namespace lowbeam::cpu
