#pragma once

#include <chrono>
#include <functional>

namespace lowbeam::cpu {

/// Periodically polls a caller's callback, on the caller's own thread, to see whether the call should stop.
class Interruption {
 public:
  static constexpr std::chrono::milliseconds kPeriod{50};

  /// `should_stop` may be empty, and must outlive this object. A call that is shorter than the period never polls it.
  explicit Interruption(const std::function<bool()>& should_stop);

  /// Throws `Interrupted` if the callback returns true. It is cheap enough to call for every task.
  void check();

 private:
  const std::function<bool()>& should_stop_;
  std::chrono::nanoseconds due_{};
};

}  // namespace lowbeam::cpu
