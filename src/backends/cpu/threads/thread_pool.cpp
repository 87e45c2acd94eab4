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
      helpers_(std::make_unique<std::vector<std::thread>>()) {
  if (borrowed_) return;
  if (const std::error_code error = start_helpers()) {
    dismiss();
    fail("cannot start {} threads: {}; ask for fewer", size, error.message());
  }
}

std::error_code ThreadPool::start_helpers() {
  try {
    for (int thread = 1; thread < size_; ++thread) helpers_->emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error& error) {
    return error.code();
  }
  return {};
}

ThreadPool::~ThreadPool() {
  if (getpid() != process_) {  // after a fork the helpers exist only in the parent, and joining one would never return
    std::ignore = helpers_.release();
    return;
  }
  dismiss();
  for (const Seat* seat = seats_; seat != nullptr;) delete std::exchange(seat, seat->next);
}

Seat& ThreadPool::enter() {
  Seat* seat = seats_;
  while (seat != nullptr && seat->is_taken.exchange(true)) seat = seat->next;
  if (seat == nullptr) {
    seat = new Seat{Loop(size_), seats_};
    while (!seats_.compare_exchange_weak(seat->next, seat)) {
    }
  }
  ++callers_;
  return *seat;
}

void ThreadPool::leave(Seat& seat) {
  seat.is_taken = false;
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
    // The loop is under way, and comes to its end with any number of helpers.
    if (!has_helpers_.exchange(true)) std::ignore = start_helpers();
  }
  if (callers_.load(std::memory_order_relaxed) < size_) wake();
  loop.work(0);
}

void ThreadPool::serve(int thread) {
  for (uint32_t seen = round_; !is_dismissed_; seen = round_) {
    if (const int callers = callers_; thread + callers > size_) {
      callers_.wait(callers);
      continue;
    }
    for (Seat* seat = seats_; seat != nullptr; seat = seat->next) seat->loop.work(thread);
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

void ThreadPool::dismiss() {
  is_dismissed_ = true;
  wake();
  for (std::thread& helper : *helpers_) helper.join();
}

}  // namespace lowbeam::cpu
