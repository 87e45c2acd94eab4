#pragma once

#include <cstdint>
#include <memory>

namespace lowbeam::cpu {

/// Threads for parallel loops. One caller at a time may use it, and that caller is thread 0.
///
/// Each thread starts on a run of neighbouring tasks, and then helps the others with theirs. The caller waits for
/// tasks, never for threads, so one that is asleep or descheduled only costs its help.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int size() const { return size_; }

  /// Calls `body(task, thread)` for each task below `count`. If any throw, the lowest one's exception is passed on.
  template <class Body>
  void run(int64_t count, const Body& body) {
    if (count > 1 && size_ > 1) {
      share(count, &body,
            [](const void* erased, int64_t task, int thread) { (*static_cast<const Body*>(erased))(task, thread); });
    } else {
      for (int64_t task = 0; task < count; ++task) body(task, 0);
    }
  }

 private:
  using Call = void (*)(const void* body, int64_t task, int thread);
  class Crew;

  void share(int64_t count, const void* body, Call call);

  int size_;
  std::unique_ptr<Crew> crew_;
};

}  // namespace lowbeam::cpu
