#include "cpu/runtime/crew.h"

#include <unistd.h>

#include <system_error>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "cpu/runtime/loop.h"
#include "cpu/runtime/spin.h"

namespace lowbeam::cpu {

Crew::Crew(int size, BorrowedThreads borrowed)
    : size_(size),
      borrowed_(std::move(borrowed)),
      process_(getpid()),
      helpers_(std::make_unique<std::vector<std::thread>>()) {
  if (borrowed_) return;
  try {
    for (int thread = 1; thread < size; ++thread) helpers_->emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error& error) {
    dismiss();
    fail("cannot start {} threads: {}; ask for fewer", size, error.what());
  }
}

Crew::~Crew() {
  if (getpid() != process_) {  // after a fork the helpers exist only in the parent, and joining one would never return
    std::ignore = helpers_.release();
    return;
  }
  dismiss();
  for (const Seat* seat = seats_; seat != nullptr;) delete std::exchange(seat, seat->next);
}

Seat& Crew::enter() {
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

void Crew::leave(Seat& seat) {
  seat.is_taken = false;
  if (--callers_ < size_) callers_.notify_all();
}

void Crew::work_on(Loop& loop) {
  if (borrowed_) {
    borrowed_(size_, [&](int thread) { loop.work(thread); });
    return;
  }
  if (callers_.load(std::memory_order_relaxed) < size_) wake();
  loop.work(0);
}

void Crew::serve(int thread) {
  for (uint32_t seen = round_; !is_dismissed_; seen = round_) {
    if (const int callers = callers_; thread + callers > size_) {
      callers_.wait(callers);
      continue;
    }
    for (Seat* seat = seats_; seat != nullptr; seat = seat->next) seat->loop.work(thread);
    while (!spin_until([&] { return round_.load(std::memory_order_relaxed) != seen; })) {
      const int callers = callers_.load(std::memory_order_relaxed);
      if (callers == 0) round_.wait(seen);
      if (thread + callers > size_) break;
    }
  }
}

void Crew::wake() {
  ++round_;
  round_.notify_all();
}

void Crew::dismiss() {
  is_dismissed_ = true;
  wake();
  for (std::thread& helper : *helpers_) helper.join();
}

}  // namespace lowbeam::cpu
