#pragma once

#include <sys/types.h>

#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <thread>

#include "generate/scheduler.h"
#include "generate/step_runner.h"

namespace lowbeam::generate {

/// What a request has given since it was last asked.
struct Progress {
  std::vector<Token> tokens;
  FinishReason finish = FinishReason::kNone;
};

struct Usage {
  /// The memory that the cache may take, that it has taken, and that unfinished requests hold, in bytes.
  int64_t cache_limit = 0;
  int64_t cache_size = 0;
  int64_t cache_in_use = 0;
  int64_t unfinished_requests = 0;
  /// Totals: calls of the engine, and tokens that were not computed because the cache had them.
  int64_t steps = 0;
  int64_t reused_tokens = 0;
};

/// Continuous batching for any number of threads. It has no thread of its own: while callers wait, one of them runs a
/// step for all requests. So nothing runs while nobody waits.
class Batcher {
 public:
  /// A request as its owner sees it. All but the sequence is guarded by the batcher's mutex.
  struct Entry {
    Sequence sequence;
    Progress progress{};
    std::exception_ptr error{};
    bool is_cancelled = false;
    bool is_over = false;
  };

  Batcher(Engine& engine, PagedCache cache, bool reuses_prefixes);

  /// After a fork, its mutex and its step may belong to threads that are gone. The child must not touch it.
  bool is_inherited() const;

  std::shared_ptr<Entry> add(Sequence sequence);
  void cancel(Entry& entry);
  /// Returns once one of them has tokens or is over.
  void wait_for_any(std::span<Entry* const> entries, const std::function<bool()>& should_stop);
  /// Throws the request's error, once all its tokens have been taken.
  Progress take(Entry& entry);
  /// Counts the cache in pages.
  Usage usage();

 private:
  void step(std::unique_lock<std::mutex>& lock, const std::function<bool()>& should_stop);
  /// Passes on what the sequences have given, and removes those that are over. No step may be running.
  void publish();

  const pid_t process_;
  std::mutex mutex_;
  std::condition_variable has_stepped_;
  /// The thread that is running a step, if any is.
  std::thread::id stepper_;
  std::list<std::shared_ptr<Entry>> entries_;
  Scheduler scheduler_;
  StepRunner runner_;
  int64_t steps_ = 0;
};

}  // namespace lowbeam::generate
