#pragma once

#include <functional>
#include <list>
#include <memory>
#include <thread>
#include <vector>

#include "engine/backend.h"

namespace lowbeam {

/// Who may use a backend now. Callers go in together, each with an execution context of its own, as far as the backend
/// allows and unless they share state. One who changes the weights goes in alone, ahead of any who come later.
///
/// A fork waits for those who are alone. The child forgets everybody else, and their execution contexts.
class EngineLock {
  struct Holder {
    std::thread::id thread;
    const void* state;
    bool is_exclusive;
  };

 public:
  class Guard {
   public:
    ~Guard();
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;

    ExecutionContext& context();

   private:
    friend class EngineLock;
    Guard(EngineLock& owner, const Holder& holder, const std::function<bool()>& should_stop);

    EngineLock& owner_;
    std::list<Holder>::iterator holder_;
    std::unique_ptr<ExecutionContext> context_;
  };

  explicit EngineLock(Backend& backend);

  /// `state` stands for what the caller will write to, or is null. While it waits, it may throw `Interrupted`.
  Guard shared(const void* state, const std::function<bool()>& should_stop = {});
  Guard exclusive();

 private:
  void notice_fork();
  bool admits(const Holder& newcomer) const;

  Backend& backend_;
  int forks_;
  std::list<Holder> holders_;
  int exclusive_waiters_ = 0;
  /// The one that was used last comes last, and is used next: its memory is the warmest.
  std::vector<std::unique_ptr<ExecutionContext>> idle_;
};

}  // namespace lowbeam
