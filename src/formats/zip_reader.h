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

  /// The files, without directories, in sorted order.
  std::vector<std::string> names() const;
  bool contains(std::string_view name) const { return entries_.contains(name); }
  /// Of the entries that are compressed.
  int64_t inflated_size() const { return inflated_size_; }

  /// A stored entry is a slice of the archive, so it is not read, nor its CRC checked. A deflated one is inflated.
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

  Bytes archive_;
  std::map<std::string, Entry, std::less<>> entries_;
  int64_t inflated_size_ = 0;
};

}  // namespace lowbeam::formats
