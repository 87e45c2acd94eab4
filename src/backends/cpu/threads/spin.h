#pragma once

#include <chrono>
#include <thread>

namespace lowbeam::cpu {

inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Spins until `is_done`, or until the time is up. It yields now and then, in case threads outnumber processors.
bool spin_until(const auto& is_done) {
  /// Long enough to bridge the gap between two calls in a loop, and short enough to leave the cores to others after it.
  constexpr std::chrono::microseconds kSpinTime{500};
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

}  // namespace lowbeam::cpu
