#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lowbeam::formats {

/// One section of the user's cache folder. Any number of processes may share it. Damage, a full disk or a read-only
/// folder costs only time. When all sections together pass the limit, the entries that were used longest ago go.
class DiskCache {
 public:
  static constexpr std::array<std::string_view, 2> kSections = {"graphs", "kernels"};

  struct Entry {
    std::filesystem::path path;
    int64_t size;
    std::filesystem::file_time_type last_use;
  };

  /// `LOWBEAM_CACHE`, or else the usual place. It is empty if the user has no home.
  static std::filesystem::path folder();
  /// `LOWBEAM_CACHE_LIMIT`, in bytes. Throws if that is no size.
  static int64_t limit();
  /// A name for the entry whose content depends on this key alone.
  static std::string name_for(std::string_view key);

  explicit DiskCache(std::string_view section);

  /// Why nothing is read or written, such as that other users could plant entries. It is empty if all is well.
  std::string obstacle() const;
  /// The latest used come first. A name has at least 32 hexadecimal digits, and other files are left alone.
  std::vector<Entry> entries() const;

  std::optional<std::string> read(const std::string& name) const;
  void note_use(const std::string& name) const;
  /// Returns why it could not, or an empty string.
  std::string write(const std::string& name, std::string_view content) const;
  /// Throws if an entry cannot be removed.
  void clear() const;

 private:
  std::filesystem::path place_;
};

}  // namespace lowbeam::formats
