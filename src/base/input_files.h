#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "base/mapped_file.h"

namespace lowbeam {

/// The files that an output is made from. They must not change while they are read, and no output may replace one.
class InputFiles {
 public:
  /// Calls `Bytes::map_file`, and adds the file.
  Bytes map(const std::string& path);
  /// Adds the mapped file that holds these bytes, if there is one.
  void add(const Bytes& bytes);
  void add(const InputFiles& others);
  /// Adds a file that is not read, but must not be replaced either. It need not exist.
  void protect(const std::string& path);
  void allow_replacing(const FileVersion& file);

  /// Call this after reading, and before relying on what was read. Calling it before reading also renews the SIGBUS
  /// handler, so that a truncated file cannot kill the process.
  void require_unchanged() const;
  /// Releases the mappings once nothing more will be read. The files stay protected.
  void close() { mapped_.clear(); }

  /// Throws if `path` is one of the files, under any name.
  void refuse_as_output(const std::string& path) const;

 private:
  std::set<std::shared_ptr<const MappedFile>> mapped_;
  std::map<std::string, FileVersion> protected_;
};

}  // namespace lowbeam
