#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lowbeam::cuda {

/// The cache file for one compiled kernel, in `LOWBEAM_CACHE` or else in the user's cache folder. Processes may share
/// it. A cache that is damaged or read-only only costs time.
class CachedKernel {
 public:
  /// `key` is everything that the binary depends on.
  explicit CachedKernel(std::string_view key);

  std::optional<std::string> read() const;
  void write(std::string_view binary) const;

 private:
  /// Empty if there is no cache.
  std::string path_;
};

}  // namespace lowbeam::cuda
