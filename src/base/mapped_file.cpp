#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>

#include "base/error.h"
#include "base/text.h"

namespace lowbeam {
namespace {

FileVersion version_of(const struct stat& status) {
  return {status.st_dev, status.st_ino, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

std::string absolute(const std::string& path) {
  std::error_code no_working_folder;
  return std::filesystem::absolute(path, no_working_folder);
}

}  // namespace

std::optional<FileVersion> FileVersion::at(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 ? std::optional(version_of(status)) : std::nullopt;
}

// Without O_NONBLOCK, a pipe that has no writer would hang.
MappedFile::MappedFile(const std::string& path)
    : path_(absolute(path)), descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) fail("cannot open the file: {}", std::strerror(errno));
  try {
    map();
  } catch (...) {
    close(descriptor_);
    throw;
  }
}

void MappedFile::map() {
  if (fstat(descriptor_, &opened_) != 0 || !S_ISREG(opened_.st_mode)) {
    fail("this is {}, not a regular file", S_ISDIR(opened_.st_mode) ? "a directory" : "a pipe or device");
  }
  if (size() == 0) fail("the file is empty");
  void* start = mmap(nullptr, size(), PROT_READ, MAP_PRIVATE, descriptor_, 0);
  if (start == MAP_FAILED) fail("cannot map the file: {}", std::strerror(errno));
  data_ = static_cast<std::byte*>(start);
  guard_.emplace(data_, size(), this);
}

MappedFile::~MappedFile() {
  guard_.reset();
  munmap(data_, size());
  close(descriptor_);
}

std::shared_ptr<const MappedFile> MappedFile::holding(const Bytes& bytes) {
  if (!bytes.is_mapped_file() || bytes.size() == 0) return nullptr;
  return static_cast<const MappedFile*>(BusErrorGuard::owner_of(bytes.data()))->shared_from_this();
}

FileVersion MappedFile::version() const { return version_of(opened_); }

bool MappedFile::has_changed() const {
  struct stat now {};
  if (fstat(descriptor_, &now) != 0 || version_of(now) != version()) return true;
  // A writer can reset the mtime, but not the ctime. However, the ctime also changes when the file is renamed, linked
  // or removed, or gets another mode or owner.
  if (now.st_ctim.tv_sec == opened_.st_ctim.tv_sec && now.st_ctim.tv_nsec == opened_.st_ctim.tv_nsec) return false;
  return now.st_nlink == opened_.st_nlink && now.st_mode == opened_.st_mode && now.st_uid == opened_.st_uid &&
         now.st_gid == opened_.st_gid && FileVersion::at(path_) == version();
}

void MappedFile::require_unchanged() const {
  if (has_changed()) {
    fail("{} changed while it was in use; load it again, and replace such a file by renaming a new one over it",
         in_quotes(path_));
  }
  if (guard_ && guard_->has_lost_pages()) fail("the system could not read a part of {}", in_quotes(path_));
}

}  // namespace lowbeam
