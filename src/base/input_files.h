#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "base/mapped_file.h"

namespace lowbeam {

/// The files that something is made from. They must stay as they are while they are read, and no output may replace
/// one.
class InputFiles {
 public:
  /// As `Bytes::map_file`.
  Bytes map(const std::string& path);
  /// The file that these lie in, if any.
  void add(const Bytes& bytes);
  void add(const InputFiles& others);
  /// A file that is not read, but must not be replaced either. It need not exist.
  void protect(const std::string& path);
  void allow_replacing(const FileVersion& file);

  /// To be asked after reading, and before anything relies on what was read. Asked before, it also makes sure that a
  /// file which is cut short cannot end the process.
  void require_unchanged() const;
  /// Lets go of the files once nothing more will be read. They stay protected.
  void close() { mapped_.clear(); }

  /// Throws if `path` is one of the files, under any name.
  void refuse_as_output(const std::string& path) const;

 private:
  std::set<std::shared_ptr<const MappedFile>> mapped_;
  std::map<std::string, FileVersion> protected_;
};

}  // namespace lowbeam
