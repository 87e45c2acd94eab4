#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "base/bus_errors.h"
#include "base/bytes.h"

namespace lowbeam {

/// One file, under any of its names, as it was at some time. The system gives a removed file's inode to the next.
struct FileVersion {
  uint64_t device;
  uint64_t inode;
  int64_t size;
  int64_t modified_seconds;
  int64_t modified_nanoseconds;

  /// Through any links. Nothing if there is no such file.
  static std::optional<FileVersion> at(const std::string& path);
  bool operator==(const FileVersion&) const = default;
};

/// What `Bytes::map_file` makes. Another program may change the file at any time, and the bytes with it. That never
/// ends the process, but whoever has read them must ask `require_unchanged` before relying on what they read.
class MappedFile : public std::enable_shared_from_this<MappedFile> {
 public:
  explicit MappedFile(const std::string& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  /// Null for bytes that are empty, or in no file.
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
