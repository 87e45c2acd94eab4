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

/// Long enough to bridge the gap between two calls in a loop, and short enough to leave the cores to others after it.
constexpr std::chrono::microseconds kSpinTime{500};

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

// A thread relies on a loop's description only while it holds one of that loop's tasks, and the caller replaces the
// description only when all tasks are done. So a thread that arrives late, even loops late, does no harm.
class ThreadPool::Crew {
 public:
  Crew(int size, BorrowedThreads borrowed) : shares_(size), borrowed_(std::move(borrowed)) {
    if (borrowed_) return;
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

  void set_on_call(bool is_on_call) { is_on_call_.store(is_on_call, std::memory_order_relaxed); }

  void run(int64_t tasks, int64_t pieces, const Call& call) {
    const int64_t count = tasks * pieces;
    call_ = &call;
    pieces_.store(pieces, std::memory_order_relaxed);
    unfinished_.store(count, std::memory_order_relaxed);
    int64_t start = 0;
    for (size_t thread = 0; thread < shares_.size(); ++thread) {
      const int64_t end = count * static_cast<int64_t>(thread + 1) / std::ssize(shares_);
      shares_[thread].end.store(end, std::memory_order_relaxed);
      shares_[thread].left.store(end - std::exchange(start, end), std::memory_order_release);
    }
    if (borrowed_ && is_in_this_process()) {
      borrowed_(static_cast<int>(shares_.size()), [this](int thread) { work(thread); });
    } else {
      wake();
      work(0);
    }
    while (!spin_until([this] { return unfinished_.load(std::memory_order_acquire) == 0; })) {
    }
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  /// The pieces from `end - left` up to `end`.
  struct alignas(64) Share {
    std::atomic<int64_t> left = 0;
    std::atomic<int64_t> end = 0;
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
      while (!spin_until([&] { return round_.load(std::memory_order_relaxed) != seen; })) {
        if (!is_on_call_.load(std::memory_order_relaxed)) round_.wait(seen);
      }
    }
  }

  /// The rest of the next task, but no more than half of what is left.
  int64_t pieces_to_claim(const Share& share, int64_t left) const {
    const int64_t pieces = pieces_.load(std::memory_order_relaxed);
    const int64_t next = std::max<int64_t>(share.end.load(std::memory_order_relaxed) - left, 0);
    return std::min(pieces - next % pieces, (left + 1) / 2);
  }

  void work(int thread) {
    int64_t done = 0;
    for (size_t i = 0; i < shares_.size(); ++i) {
      Share& share = shares_[(thread + i) % shares_.size()];
      for (int64_t left = share.left.load(std::memory_order_relaxed); left > 0;) {
        const int64_t count = pieces_to_claim(share, left);
        if (!share.left.compare_exchange_weak(left, left - count, std::memory_order_acquire,
                                              std::memory_order_relaxed)) {
          continue;
        }
        perform(share.end.load(std::memory_order_relaxed) - left, count, thread);
        left -= count;
        done += count;
      }
    }
    if (done > 0) unfinished_.fetch_sub(done, std::memory_order_release);
  }

  /// A claim that was sized by an earlier loop's description may span tasks.
  void perform(int64_t first, int64_t count, int thread) {
    const int64_t pieces = pieces_.load(std::memory_order_relaxed);
    for (int64_t task = first / pieces; task * pieces < first + count; ++task) {
      const int64_t start = first - task * pieces;
      perform({task, std::max<int64_t>(start, 0), std::min(start + count, pieces), pieces}, thread);
    }
  }

  void perform(const Portion& portion, int thread) {
    try {
      (*call_)(portion, thread);
    } catch (...) {
      const std::lock_guard lock(failure_mutex_);
      if (failure_ && failed_task_ < portion.task) return;
      failure_ = std::current_exception();
      failed_task_ = portion.task;
    }
  }

  std::vector<Share> shares_;
  BorrowedThreads borrowed_;
  const Call* call_ = nullptr;
  std::atomic<int64_t> pieces_ = 1;
  alignas(64) std::atomic<int64_t> unfinished_ = 0;
  alignas(64) std::atomic<uint32_t> round_ = 0;
  std::atomic<bool> is_on_call_ = false;
  std::atomic<bool> is_dismissed_ = false;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  int64_t failed_task_ = 0;
  pid_t process_ = getpid();
  std::vector<std::thread> helpers_;
};

ThreadPool::ThreadPool(int threads, BorrowedThreads borrowed)
    : size_(threads), crew_(std::make_unique<Crew>(threads, std::move(borrowed))) {}

ThreadPool::~ThreadPool() {
  // Joining a thread of another process would never return.
  if (!crew_->is_in_this_process()) std::ignore = crew_.release();
}

ThreadPool::OnCall::OnCall(ThreadPool& pool) : pool_(pool) { pool_.crew_->set_on_call(true); }

ThreadPool::OnCall::~OnCall() { pool_.crew_->set_on_call(false); }

void ThreadPool::share(int64_t count, int64_t pieces, Call call) { crew_->run(count, pieces, call); }

}  // namespace lowbeam::cpu
