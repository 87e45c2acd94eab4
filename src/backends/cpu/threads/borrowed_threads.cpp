#include "backends/cpu/threads/borrowed_threads.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <chrono>

namespace lowbeam::cpu {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

/// Detects when one calling thread, which has its own OpenMP team, spends its loops waiting for that team.
class StallDetector {
 public:
  bool is_stalled(Clock::time_point now) const { return now < stalled_until_; }

  /// Records a loop that ended at `now` and spent `waited` outside its tasks.
  void add(Clock::time_point now, Clock::duration waited) {
    if (waited < kMinStall) return;
    if (now - window_start_ > kWindow) {
      window_start_ = now;
      stalls_ = 0;
    }
    if (++stalls_ == kStallsInWindow) stalled_until_ = now + kRest;
  }

 private:
  /// Waking a sleeping thread takes less than this, and a time slice takes more.
  static constexpr auto kMinStall = 500us;
  static constexpr int kStallsInWindow = 5;
  static constexpr auto kWindow = 100ms;
  /// Detecting a stall again costs about 20 ms, which is 1% of this.
  static constexpr auto kRest = 2s;

  Clock::time_point window_start_;
  Clock::time_point stalled_until_;
  int stalls_ = 0;
};

std::atomic<bool> is_forked_child = false;

}  // namespace

// GCC's, LLVM's and Intel's runtimes all export GOMP_parallel, which GCC calls for `#pragma omp parallel`.
BorrowedThreads open_mp_threads_of(const std::string& library) {
  using Parallel = void(void (*body)(void*), void* data, unsigned threads, unsigned flags);
  using Query = int();
  void* handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);  // never closed, so the functions stay loaded
  if (handle == nullptr) return {};
  auto* parallel = reinterpret_cast<Parallel*>(dlsym(handle, "GOMP_parallel"));
  auto* thread_number = reinterpret_cast<Query*>(dlsym(handle, "omp_get_thread_num"));
  if (parallel == nullptr || thread_number == nullptr) return {};

  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });

  return [=](int threads, FunctionRef<void(int)> work) {
    thread_local StallDetector detector;
    const Clock::time_point start = Clock::now();
    if (is_forked_child || detector.is_stalled(start)) return false;
    Clock::duration working{};
    auto body = [&] {
      const int thread = thread_number();
      const Clock::time_point entered = Clock::now();
      work(thread);
      if (thread == 0) working = Clock::now() - entered;
    };
    parallel([](void* erased) { (*static_cast<decltype(body)*>(erased))(); }, &body, threads, 0);
    const Clock::time_point end = Clock::now();
    detector.add(end, end - start - working);
    return true;
  };
}

}  // namespace lowbeam::cpu
