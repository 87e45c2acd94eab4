#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"

namespace lowbeam::formats {

/// A zip archive in memory.
class ZipReader {
 public:
  explicit ZipReader(Bytes archive);

  /// The files, without directories, in sorted order.
  std::vector<std::string> names() const;
  bool contains(std::string_view name) const { return entries_.contains(name); }

  /// A stored entry is a slice of the archive, so it is not read, nor its CRC checked. A deflated one is inflated.
  Bytes read(std::string_view name) const;

 private:
  struct Entry {
    uint64_t directory_offset;
    uint64_t number;
    int64_t size;
    int64_t compressed_size;
    bool is_stored;
  };

  Bytes archive_;
  std::shared_ptr<void> handle_;
  std::map<std::string, Entry, std::less<>> entries_;
};

struct ZipEntry {
  std::string name;
  /// The content, in pieces that are written one after another.
  std::vector<Bytes> pieces;
};

/// Stores the entries without compression.
void write_zip(const std::string& path, std::span<const ZipEntry> entries);

}  // namespace lowbeam::formats
