#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "base/bus_errors.h"
#include "base/bytes.h"

namespace lowbeam {

/// Identifies a file, under any of its names, and the state of its content. The inode alone would not do, because the
/// system reuses that of a removed file.
struct FileVersion {
  uint64_t device;
  uint64_t inode;
  int64_t size;
  int64_t modified_seconds;
  int64_t modified_nanoseconds;

  /// Follows symbolic links. Returns nothing if there is no such file.
  static std::optional<FileVersion> at(const std::string& path);
  bool operator==(const FileVersion&) const = default;
};

/// The owner behind `Bytes::map_file`. Another process may change the file, and so the bytes, at any time. That never
/// crashes this process, but a reader must call `require_unchanged` before relying on what it read.
class MappedFile : public std::enable_shared_from_this<MappedFile> {
 public:
  explicit MappedFile(const std::string& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  /// The file that holds these bytes. Null if they are empty, or not in a mapped file.
  static std::shared_ptr<const MappedFile> holding(const Bytes& bytes);

  std::byte* data() const { return data_; }
  int64_t size() const { return opened_.st_size; }
  /// Absolute.
  const std::string& path() const { return path_; }
  FileVersion version() const;

  /// Throws if the file has been written to since it was opened. Moving or removing it does no harm.
  void require_unchanged() const;

 private:
  void map();
  bool has_changed() const;

  std::string path_;
  int descriptor_;
  struct stat opened_ {};
  std::byte* data_ = nullptr;
  std::optional<BusErrorGuard> guard_;
};

}  // namespace lowbeam
