#include "engine/engine_lock.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <tuple>

#include "backends/cpu/threads/interruption.h"
#include "base/error.h"

namespace lowbeam {
namespace {

/// One lock serves all engines, so that a fork has just one to take. It is held only to take or end a turn.
struct Gate {
  std::mutex mutex;
  std::condition_variable changed;
  int alone = 0;
  int forks = 0;
};

Gate& gate();

void before_fork() {
  std::unique_lock lock(gate().mutex);
  gate().changed.wait(lock, [] { return gate().alone == 0; });
  std::ignore = lock.release();
}

void after_fork_in_parent() { gate().mutex.unlock(); }

void after_fork_in_child() {
  std::construct_at(&gate().changed);  // the old one counts waiters that are gone
  ++gate().forks;
  gate().mutex.unlock();
}

/// It is never destroyed, as threads may still be calling when the process exits.
Gate& gate() {
  static Gate* const only = [] {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
    return new Gate;
  }();
  return *only;
}

}  // namespace

Turns::Turns(Backend& backend) : backend_(backend), forks_(gate().forks) {}

Turns::Turn Turns::take(const void* state, const std::function<bool()>& should_stop) {
  return {*this, {std::this_thread::get_id(), state, false}, should_stop};
}

Turns::Turn Turns::take_alone() { return {*this, {std::this_thread::get_id(), nullptr, true}, {}}; }

void Turns::notice_fork() {
  if (forks_ == gate().forks) return;
  holders_.clear();
  waiting_to_be_alone_ = 0;
  backend_.after_fork();
  forks_ = gate().forks;
}

bool Turns::admits(const Holder& newcomer) const {
  if (newcomer.is_alone) return holders_.empty();
  const auto is_in_the_way = [&](const Holder& holder) {
    return holder.is_alone || (holder.state != nullptr && holder.state == newcomer.state);
  };
  return waiting_to_be_alone_ == 0 && holders_.size() < backend_.most_workers() &&
         std::ranges::none_of(holders_, is_in_the_way);
}

Turns::Turn::Turn(Turns& turns, const Holder& holder, const std::function<bool()>& should_stop) : turns_(turns) {
  std::unique_lock lock(gate().mutex);
  turns.notice_fork();
  if (!turns.admits(holder)) {
    if (std::ranges::count(turns.holders_, holder.thread, &Holder::thread) > 0) {
      fail("the engine is used from within one of its own calls, by a signal handler perhaps; let that call end first");
    }
    turns.waiting_to_be_alone_ += holder.is_alone ? 1 : 0;
    for (cpu::Interruption interruption(should_stop); !turns.admits(holder);) {
      gate().changed.wait_for(lock, cpu::Interruption::kPeriod);
      lock.unlock();  // asking may take another lock, such as Python's, whose holder may want this one
      interruption.check();
      lock.lock();
    }
    turns.waiting_to_be_alone_ -= holder.is_alone ? 1 : 0;
  }
  holder_ = turns.holders_.insert(turns.holders_.end(), holder);
  gate().alone += holder.is_alone ? 1 : 0;
  if (turns.idle_.empty()) return;
  worker_ = std::move(turns.idle_.back());
  turns.idle_.pop_back();
}

Turns::Turn::~Turn() {
  const std::lock_guard lock(gate().mutex);
  if (worker_) turns_.idle_.push_back(std::move(worker_));
  gate().alone -= holder_->is_alone ? 1 : 0;
  turns_.holders_.erase(holder_);
  gate().changed.notify_all();
}

Worker& Turns::Turn::worker() {
  if (!worker_) worker_ = turns_.backend_.make_worker();
  return *worker_;
}

}  // namespace lowbeam
