#pragma once

#include <functional>
#include <list>
#include <memory>
#include <thread>
#include <vector>

#include "engine/backend.h"

namespace lowbeam {

/// A reader-writer lock over a backend, which also lends each caller an execution context. Calls hold it shared, as far
/// as the backend has contexts and unless they would write to the same state. Changing the weights holds it
/// exclusively, and goes ahead of callers that arrive later.
///
/// A fork waits for exclusive holders. The child forgets all shared holders, and their contexts.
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
    /// For an exclusive holder: frees every context, with its memory.
    void free_contexts();

   private:
    friend class EngineLock;
    Guard(EngineLock& owner, const Holder& holder, const std::function<bool()>& should_stop);

    EngineLock& owner_;
    std::list<Holder>::iterator holder_;
    std::unique_ptr<ExecutionContext> context_;
  };

  explicit EngineLock(Backend& backend);

  /// `state` identifies what the caller will write to, or is null. While it waits, this may throw `Interrupted`.
  Guard shared(const void* state, const std::function<bool()>& should_stop = {});
  Guard exclusive();

 private:
  void notice_fork();
  bool admits(const Holder& newcomer) const;

  Backend& backend_;
  int forks_;
  std::list<Holder> holders_;
  int exclusive_waiters_ = 0;
  /// A stack: the most recently used context is lent next, since its memory is the likeliest to be in cache.
  std::vector<std::unique_ptr<ExecutionContext>> idle_;
};

}  // namespace lowbeam
