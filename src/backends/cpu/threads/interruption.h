#pragma once

#include <chrono>
#include <functional>

namespace lowbeam::cpu {

/// Asks a caller now and then, on the caller's own thread, whether its call is to stop.
class Interruption {
 public:
  static constexpr std::chrono::milliseconds kPeriod{50};

  /// `should_stop` may be empty, and must outlive this. A call that is shorter than the period never asks.
  explicit Interruption(const std::function<bool()>& should_stop);

  /// Throws `Interrupted` if the answer is yes. It is cheap enough to call for every task.
  void check();

 private:
  const std::function<bool()>& should_stop_;
  std::chrono::nanoseconds due_{};
};

}  // namespace lowbeam::cpu
