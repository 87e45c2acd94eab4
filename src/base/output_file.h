#pragma once

#include <sys/stat.h>

#include <deque>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/input_files.h"

namespace lowbeam {

/// A file that is written atomically, as one of `OutputFiles`. Any existing file at its path is untouched until the
/// commit. Where the file system allows, the new file has no name until then, so even SIGKILL leaves nothing behind.
///
/// It replaces the file that its path resolves to, and takes over that file's owner and permissions, so a symbolic link
/// stays a link. A pipe or a device receives the content once it is complete.
class OutputFile {
 public:
  explicit OutputFile(std::string path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  /// The path as it was given.
  const std::string& path() const { return path_; }
  /// The path with all symbolic links resolved.
  const std::filesystem::path& target() const { return target_; }

  /// Writes are unbuffered, so a full disk is reported here.
  void write(std::string_view data) { write_to(file_, data); }
  /// Sets the offset of the next write.
  void seek(long offset);

  /// For libraries that must open the file themselves.
  std::string temporary_path() const;
  /// Throws an error that names the file and the cause that `errno` holds.
  [[noreturn]] void fail_to_write() const;

 private:
  friend class OutputFiles;

  void follow_links();
  void create();
  /// Tries names in the target's directory until `create_as` succeeds with an unused one.
  template <class Create>
  std::string take_temporary_name(const Create& create_as) const;
  void write_to(int descriptor, std::string_view data) const;

  /// Does all the work that may fail or take long, without touching the target.
  void finish(bool syncs);
  void copy_permissions(const struct stat& old);
  /// Renames the old file, and returns its new name. Returns an empty string if there is no old file.
  std::string move_old_aside();
  void replace(bool syncs);
  void send();

  std::string path_;
  std::filesystem::path target_;
  std::optional<struct stat> old_;
  bool is_stream_ = false;
  /// Empty while the file is unnamed.
  std::string temporary_name_;
  int file_ = -1;
  int replaced_ = -1;
};

/// Files that are written completely or not at all, and that never replace an input.
///
/// The first file may refer to the others, as a model does to its weights. Even after a crash, it never appears with
/// files of another version, because it is absent while the others are replaced.
class OutputFiles {
 public:
  /// Scratch files need not survive a power failure, so they are not synced to disk.
  enum class Use : uint8_t { kLasting, kScratch };

  explicit OutputFiles(InputFiles inputs = {}, Use use = Use::kLasting) : inputs_(std::move(inputs)), use_(use) {}

  /// Throws if the path resolves to an input, or to a file that was already added.
  OutputFile& add(const std::string& path);
  /// Throws, and replaces nothing, if an input has changed meanwhile.
  void commit();

 private:
  InputFiles inputs_;
  Use use_;
  std::deque<OutputFile> files_;
};

inline void write_file(const std::string& path, std::string_view content, InputFiles inputs = {}) {
  OutputFiles outputs(std::move(inputs));
  outputs.add(path).write(content);
  outputs.commit();
}

}  // namespace lowbeam
