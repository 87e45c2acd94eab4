#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/output_file.h"

namespace lowbeam::formats {

struct ZipEntry {
  std::string name;
  /// The content, in pieces that are written one after another.
  std::vector<Bytes> pieces;
};

/// Stores the entries without compression.
void write_zip(OutputFile& output, std::span<const ZipEntry> entries);

}  // namespace lowbeam::formats
