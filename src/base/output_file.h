#pragma once

#include <string>
#include <string_view>

namespace lowbeam {

/// A file that appears whole or not at all: until `commit`, whatever had its name stays as it was. Where the file
/// system allows, it has no name until then, so that even a kill leaves nothing behind.
///
/// Nothing is buffered. So a full disk shows in `write`, before any of several files that belong together is committed.
class OutputFile {
 public:
  explicit OutputFile(std::string path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void write(std::string_view data);
  /// Moves the place of the next write.
  void seek(long offset);
  void commit();

  /// For libraries that must open the file themselves.
  std::string temporary_path() const;
  /// Throws an error that names the file and the cause that `errno` holds.
  [[noreturn]] void fail_to_write() const;

 private:
  bool open_nameless();
  /// Tries names beside the file's until `create` finds one that is free.
  template <class Create>
  void take_temporary_name(const Create& create);

  std::string path_;
  /// Empty while the file has none.
  std::string temporary_name_;
  int file_ = -1;
  int replaced_ = -1;
};

inline void write_file(const std::string& path, std::string_view content) {
  OutputFile file(path);
  file.write(content);
  file.commit();
}

}  // namespace lowbeam
