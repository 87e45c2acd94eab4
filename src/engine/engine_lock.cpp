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

/// One mutex serves all engines, so that a fork has just one to take. It is held only while a guard is made or ends.
struct Gate {
  std::mutex mutex;
  std::condition_variable changed;
  int exclusive_holders = 0;
  int forks = 0;
};

Gate& gate();

void before_fork() {
  std::unique_lock lock(gate().mutex);
  gate().changed.wait(lock, [] { return gate().exclusive_holders == 0; });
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

EngineLock::EngineLock(Backend& backend) : backend_(backend), forks_(gate().forks) {}

EngineLock::Guard EngineLock::shared(const void* state, const std::function<bool()>& should_stop) {
  return {*this, {std::this_thread::get_id(), state, false}, should_stop};
}

EngineLock::Guard EngineLock::exclusive() { return {*this, {std::this_thread::get_id(), nullptr, true}, {}}; }

void EngineLock::notice_fork() {
  if (forks_ == gate().forks) return;
  holders_.clear();
  exclusive_waiters_ = 0;
  backend_.after_fork();
  forks_ = gate().forks;
}

bool EngineLock::admits(const Holder& newcomer) const {
  if (newcomer.is_exclusive) return holders_.empty();
  const auto is_in_the_way = [&](const Holder& holder) {
    return holder.is_exclusive || (holder.state != nullptr && holder.state == newcomer.state);
  };
  return exclusive_waiters_ == 0 && holders_.size() < backend_.max_contexts() &&
         std::ranges::none_of(holders_, is_in_the_way);
}

EngineLock::Guard::Guard(EngineLock& owner, const Holder& holder, const std::function<bool()>& should_stop)
    : owner_(owner) {
  std::unique_lock lock(gate().mutex);
  owner.notice_fork();
  if (!owner.admits(holder)) {
    if (std::ranges::count(owner.holders_, holder.thread, &Holder::thread) > 0) {
      fail("the engine is used from within one of its own calls, by a signal handler perhaps; let that call end first");
    }
    owner.exclusive_waiters_ += holder.is_exclusive ? 1 : 0;
    for (cpu::Interruption interruption(should_stop); !owner.admits(holder);) {
      gate().changed.wait_for(lock, cpu::Interruption::kPeriod);
      lock.unlock();  // asking may take another lock, such as Python's, whose holder may want this one
      interruption.check();
      lock.lock();
    }
    owner.exclusive_waiters_ -= holder.is_exclusive ? 1 : 0;
  }
  holder_ = owner.holders_.insert(owner.holders_.end(), holder);
  gate().exclusive_holders += holder.is_exclusive ? 1 : 0;
  if (owner.idle_.empty()) return;
  context_ = std::move(owner.idle_.back());
  owner.idle_.pop_back();
}

EngineLock::Guard::~Guard() {
  const std::lock_guard lock(gate().mutex);
  if (context_) owner_.idle_.push_back(std::move(context_));
  gate().exclusive_holders -= holder_->is_exclusive ? 1 : 0;
  owner_.holders_.erase(holder_);
  gate().changed.notify_all();
}

ExecutionContext& EngineLock::Guard::context() {
  if (!context_) context_ = owner_.backend_.make_context();
  return *context_;
}

void EngineLock::Guard::free_contexts() {
  context_.reset();
  owner_.idle_.clear();
}

}  // namespace lowbeam
