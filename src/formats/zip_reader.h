#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"

namespace lowbeam::formats {

/// A zip archive in memory. The directory is read here rather than by minizip, whose version in Debian 12 ignores the
/// 64-bit sizes and offsets that every model beyond 4 GiB has.
class ZipReader {
 public:
  explicit ZipReader(Bytes archive);

  /// The files, in sorted order and with forward slashes. Folders and the clutter of macOS and Windows are left out.
  std::vector<std::string> names() const;
  bool contains(std::string_view name) const { return entries_.contains(name); }
  /// The total uncompressed size of the compressed entries.
  int64_t inflated_size() const { return inflated_size_; }

  /// Reads every uncompressed entry, and throws if a CRC is wrong.
  void verify() const;
  /// An uncompressed entry is returned as a slice of the archive, unchecked. A deflated entry is inflated, and its CRC
  /// is checked.
  Bytes read(std::string_view name) const;

 private:
  struct Entry {
    int64_t method;
    int64_t crc;
    int64_t compressed_size;
    int64_t size;
    int64_t header_offset;
  };

  /// Gives the offset of the next record.
  int64_t read_directory_record(int64_t offset);
  /// The entry's raw bytes, which may be compressed.
  Bytes data_of(std::string_view name, const Entry& entry) const;

  Bytes archive_;
  std::map<std::string, Entry, std::less<>> entries_;
  int64_t inflated_size_ = 0;
};

}  // namespace lowbeam::formats
