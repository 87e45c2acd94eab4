#include "cpu/runtime/thread_pool.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "base/error.h"

namespace lowbeam::cpu {
namespace {

/// Long enough to bridge the serial steps of a call, and short enough to leave the cores to others after it.
constexpr std::chrono::microseconds kSpinTime{300};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Spins until `is_done`, or until the time is up. It yields now and then, in case threads outnumber processors.
bool spin_until(const auto& is_done) {
  constexpr int kSpinsPerYield = 256;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int spin = 0; spin < kSpinsPerYield; ++spin, relax()) {
      if (is_done()) return true;
    }
    std::this_thread::yield();
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

}  // namespace

// A thread reads a loop's description only while it holds one of that loop's tasks, and the caller replaces the
// description only when all tasks are done. So a thread that arrives late, even loops late, does no harm.
class ThreadPool::Crew {
 public:
  explicit Crew(int size) : shares_(size) {
    try {
      for (int thread = 1; thread < size; ++thread) helpers_.emplace_back([this, thread] { serve(thread); });
    } catch (const std::system_error& error) {
      dismiss();
      fail("cannot start {} threads: {}; ask for fewer", size, error.what());
    }
  }

  ~Crew() { dismiss(); }
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  /// After a fork the helpers exist only in the parent.
  bool is_in_this_process() const { return getpid() == process_; }

  void run(int64_t count, const void* body, Call call) {
    body_ = body;
    call_ = call;
    unfinished_.store(count, std::memory_order_relaxed);
    int64_t start = 0;
    for (size_t thread = 0; thread < shares_.size(); ++thread) {
      Share& share = shares_[thread];
      share.end = count * static_cast<int64_t>(thread + 1) / std::ssize(shares_);
      share.left.store(share.end - std::exchange(start, share.end), std::memory_order_release);
    }
    wake();
    work(0);
    while (!spin_until([this] { return unfinished_.load(std::memory_order_acquire) == 0; })) {
    }
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  /// The tasks from `end - left` up to `end`.
  struct alignas(64) Share {
    std::atomic<int64_t> left = 0;
    int64_t end = 0;
  };

  void wake() {
    ++round_;
    round_.notify_all();
  }

  void dismiss() {
    is_dismissed_ = true;
    wake();
    for (std::thread& helper : helpers_) helper.join();
  }

  void serve(int thread) {
    for (uint32_t seen = round_; !is_dismissed_; seen = round_) {
      work(thread);
      if (!spin_until([&] { return round_.load(std::memory_order_relaxed) != seen; })) round_.wait(seen);
    }
  }

  void work(int thread) {
    int64_t done = 0;
    for (size_t i = 0; i < shares_.size(); ++i) {
      Share& share = shares_[(thread + i) % shares_.size()];
      for (int64_t left = share.left.load(std::memory_order_relaxed); left > 0;) {
        if (!share.left.compare_exchange_weak(left, left - 1, std::memory_order_acquire, std::memory_order_relaxed)) {
          continue;
        }
        perform(share.end - left--, thread);
        ++done;
      }
    }
    if (done > 0) unfinished_.fetch_sub(done, std::memory_order_release);
  }

  void perform(int64_t task, int thread) {
    try {
      call_(body_, task, thread);
    } catch (...) {
      const std::lock_guard lock(failure_mutex_);
      if (failure_ && failed_task_ < task) return;
      failure_ = std::current_exception();
      failed_task_ = task;
    }
  }

  std::vector<Share> shares_;
  const void* body_ = nullptr;
  Call call_ = nullptr;
  alignas(64) std::atomic<int64_t> unfinished_ = 0;
  alignas(64) std::atomic<uint32_t> round_ = 0;
  std::atomic<bool> is_dismissed_ = false;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  int64_t failed_task_ = 0;
  pid_t process_ = getpid();
  std::vector<std::thread> helpers_;
};

ThreadPool::ThreadPool(int threads) : size_(threads), crew_(std::make_unique<Crew>(threads)) {}

ThreadPool::~ThreadPool() {
  // Joining a thread of another process would never return.
  if (!crew_->is_in_this_process()) std::ignore = crew_.release();
}

void ThreadPool::share(int64_t count, const void* body, Call call) { crew_->run(count, body, call); }

}  // namespace lowbeam::cpu
