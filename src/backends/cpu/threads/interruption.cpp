#include "backends/cpu/threads/interruption.h"

#include <ctime>

#include "base/error.h"

namespace lowbeam::cpu {
namespace {

/// This clock ticks every few milliseconds, and takes a few nanoseconds to read.
std::chrono::nanoseconds coarse_time() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

}  // namespace

Interruption::Interruption(const std::function<bool()>& should_stop) : should_stop_(should_stop) {
  if (should_stop_) due_ = coarse_time() + kPeriod;
}

void Interruption::check() {
  if (!should_stop_ || coarse_time() < due_) return;
  if (should_stop_()) throw Interrupted();
  due_ = coarse_time() + kPeriod;
}

}  // namespace lowbeam::cpu
