#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace lowbeam::formats {

struct ZipEntry {
  std::string name;
  /// The content, in pieces that are written one after another.
  std::vector<Bytes> pieces;
};

/// Stores the entries without compression.
void write_zip(const std::string& path, std::span<const ZipEntry> entries);

}  // namespace lowbeam::formats
