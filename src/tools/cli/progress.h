#pragma once

#include <mutex>
#include <string>
#include <thread>

namespace lowbeam::cli {

/// While one of these lives, and once a second has passed, a terminal shows what is being done and for how long.
/// Standard error stays quiet if it is no terminal.
class Progress {
 public:
  explicit Progress(std::string activity);

  /// Shows this in place of the activity.
  void show(std::string step);

 private:
  std::mutex mutex_;
  std::string activity_;
  std::jthread ticker_;
};

auto with_progress(const char* activity, const auto& step) {
  const Progress progress(activity);
  return step();
}

}  // namespace lowbeam::cli
