#include "tools/cli/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <mutex>

namespace lowbeam::cli {

Progress::Progress(std::string activity) : activity_(std::move(activity)) {
  if (isatty(STDERR_FILENO) == 0) return;
  ticker_ = std::jthread([this](const std::stop_token& stop) {
    constexpr const char* kClearLine = "\r\033[K";
    std::unique_lock lock(mutex_);
    std::condition_variable_any stopping;
    int seconds = 0;
    while (!stopping.wait_for(lock, stop, std::chrono::seconds(1), [&] { return stop.stop_requested(); })) {
      std::fputs(fmt::format("{}lowbeam: {} ({} s)", kClearLine, activity_, ++seconds).c_str(), stderr);
    }
    if (seconds > 0) std::fputs(kClearLine, stderr);
  });
}

void Progress::show(std::string step) {
  const std::scoped_lock lock(mutex_);
  activity_ = std::move(step);
}

}  // namespace lowbeam::cli
