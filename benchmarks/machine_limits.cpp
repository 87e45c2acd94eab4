#include "machine_limits.h"

#include <array>
#include <chrono>
#include <cstring>

#include "backends/cpu/threads/pool_handle.h"

namespace lowbeam::benchmarks {
namespace {

#if defined(__AVX512F__)
constexpr int64_t kVectorBytes = 64;
#elif defined(__AVX__)
constexpr int64_t kVectorBytes = 32;
#else
constexpr int64_t kVectorBytes = 16;
#endif
using Vector = float __attribute__((vector_size(kVectorBytes)));

constexpr int64_t kLanes = kVectorBytes / sizeof(float);
constexpr int64_t kTasks = 256;

/// An optimization barrier: the compiler must compute the vector, and cannot assume its value afterwards.
void touch(Vector& vector) {
#if defined(__x86_64__)
  asm volatile("" : "+v"(vector));
#else
  asm volatile("" : "+w"(vector));
#endif
}

double seconds_for(cpu::ThreadPool& thread_pool, const auto& task) {
  cpu::PoolHandle pool(thread_pool);
  const auto start = std::chrono::steady_clock::now();
  pool.run(kTasks, [&](int64_t index, int /*thread*/) { task(index); });
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

Limits::Limits(int threads) : thread_pool_(threads), memory_(Bytes::allocate(1 << 30)) {
  std::memset(memory_.data(), 0, memory_.size());
}

double Limits::flops_per_second() {
  constexpr int64_t kSums = 12;
  const int64_t rounds = int64_t{20'000} * thread_pool_.size();
  const double seconds = seconds_for(thread_pool_, [&](int64_t /*index*/) {
    Vector factor = Vector{} + 0.37F;
    std::array<Vector, kSums> sums{};
    for (int64_t round = 0; round < rounds; ++round) {
      touch(factor);
#pragma GCC unroll 12
      for (Vector& sum : sums) {
        Vector next = sum * factor + factor;
        touch(next);
        sum = next;
      }
    }
  });
  return static_cast<double>(kTasks * rounds * kSums * 2 * kLanes) / seconds;
}

double Limits::bytes_per_second() {
  constexpr int64_t kStreams = 4;
  const int64_t length = memory_.size() / (kTasks * kStreams * kVectorBytes);
  const double seconds = seconds_for(thread_pool_, [&](int64_t index) {
    const Vector* start = reinterpret_cast<const Vector*>(memory_.data()) + index * kStreams * length;
    for (int64_t i = 0; i < length; ++i) {
      for (int64_t stream = 0; stream < kStreams; ++stream) {
        Vector read = start[stream * length + i];
        touch(read);
      }
    }
  });
  return static_cast<double>(memory_.size()) / seconds;
}

}  // namespace lowbeam::benchmarks
