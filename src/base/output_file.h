#pragma once

#include <cstdio>
#include <string>
#include <string_view>

namespace lowbeam {

/// A file that appears whole or not at all: it is written under a temporary name, and renamed by `commit`.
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
  const std::string& temporary_path() const { return temporary_path_; }
  /// Throws an error that names the file and the cause that `errno` holds.
  [[noreturn]] void fail_to_write() const;

 private:
  std::string path_;
  std::string temporary_path_;
  std::FILE* file_ = nullptr;
};

inline void write_file(const std::string& path, std::string_view content) {
  OutputFile file(path);
  file.write(content);
  file.commit();
}

}  // namespace lowbeam
