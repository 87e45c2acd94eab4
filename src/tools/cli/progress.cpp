#include "tools/cli/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <mutex>

namespace lowbeam::cli {

Progress::Progress(std::string activity) {
  if (isatty(STDERR_FILENO) == 0) return;
  ticker_ = std::jthread([activity = std::move(activity)](const std::stop_token& stop) {
    constexpr const char* kClearLine = "\r\033[K";
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any stopping;
    int seconds = 0;
    while (!stopping.wait_for(lock, stop, std::chrono::seconds(1), [&] { return stop.stop_requested(); })) {
      std::fputs(fmt::format("{}lowbeam: {} ({} s)", kClearLine, activity, ++seconds).c_str(), stderr);
    }
    if (seconds > 0) std::fputs(kClearLine, stderr);
  });
}

}  // namespace lowbeam::cli
