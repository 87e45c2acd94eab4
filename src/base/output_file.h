#pragma once

#include <sys/stat.h>

#include <deque>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/input_files.h"

namespace lowbeam {

/// One of `OutputFiles`. Until they are committed, whatever had its name stays as it was. Where the file system allows,
/// it has no name until then, so that even a kill leaves nothing behind.
///
/// It takes the place, the owner and the permissions of the file that its path leads to, so a link stays a link. A pipe
/// or a device is sent the content once that is complete.
class OutputFile {
 public:
  explicit OutputFile(std::string path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  /// As it was given.
  const std::string& path() const { return path_; }
  /// Where that leads, after all links.
  const std::filesystem::path& target() const { return target_; }

  /// Nothing is buffered, so a full disk shows here.
  void write(std::string_view data) { write_to(file_, data); }
  /// Moves the place of the next write.
  void seek(long offset);

  /// For libraries that must open the file themselves.
  std::string temporary_path() const;
  /// Throws an error that names the file and the cause that `errno` holds.
  [[noreturn]] void fail_to_write() const;

 private:
  friend class OutputFiles;

  void follow_links();
  void create();
  /// Tries names beside the target until `create_as` finds one that is free.
  template <class Create>
  std::string take_temporary_name(const Create& create_as) const;
  void write_to(int descriptor, std::string_view data) const;

  /// All that may fail or take long, short of touching the target.
  void finish(bool syncs);
  void take_permissions(const struct stat& old);
  /// The name that the old file has been given instead, or none if there was no old file.
  std::string move_old_aside();
  void replace(bool syncs);
  void send();

  std::string path_;
  std::filesystem::path target_;
  std::optional<struct stat> old_;
  bool is_stream_ = false;
  /// Empty while the file has none.
  std::string temporary_name_;
  int file_ = -1;
  int replaced_ = -1;
};

/// Files that appear whole or not at all, and never in place of an input.
///
/// The first may refer to the others, as a model does to its weights. Whatever happens, an old one is never found
/// beside a new one: the first is absent while the others are replaced.
class OutputFiles {
 public:
  /// Scratch files need not outlast a power cut, so nothing waits for the disk.
  enum class Use : uint8_t { kLasting, kScratch };

  explicit OutputFiles(InputFiles inputs = {}, Use use = Use::kLasting) : inputs_(std::move(inputs)), use_(use) {}

  /// Throws if the path leads to an input, or to another of these.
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
