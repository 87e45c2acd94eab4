#include "base/output_file.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace lowbeam {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kAsUmaskAllows = 0666;
constexpr mode_t kPrivate = 0600;

std::atomic<unsigned> temporary_names_taken = 0;

/// Makes a rename survive a power failure. Errors are ignored: some file systems cannot sync, and the rename is done.
void sync_folder(const fs::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

}  // namespace

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  if (struct stat old{}; stat(path_.c_str(), &old) == 0) {
    old_ = old;
    is_stream_ = !S_ISREG(old.st_mode);
    errno = EISDIR;
    if (S_ISDIR(old.st_mode)) fail_to_write();
  } else if (errno != ENOENT) {
    fail_to_write();
  }
  follow_links();
  if (std::error_code absent; is_stream_) target_ = fs::temp_directory_path(absent) / "lowbeam";
  create();
}

OutputFile::~OutputFile() {
  if (file_ >= 0) close(file_);
  if (replaced_ >= 0) close(replaced_);
  if (!temporary_name_.empty()) unlink(temporary_name_.c_str());
}

// The last link may point to a file that does not exist yet. `stat` has already rejected a cycle of links.
void OutputFile::follow_links() {
  std::error_code error;
  for (fs::path next = fs::absolute(path_, error); !is_stream_;) {
    const fs::path folder = fs::canonical(next.parent_path(), error);
    errno = error.value();
    if (error) fail_to_write();
    target_ = folder / next.filename();
    next = folder / fs::read_symlink(target_, error);
    if (error) return;
    is_stream_ = folder.native().starts_with("/proc/");  // an open descriptor, as behind /dev/stdout
  }
}

template <class Create>
std::string OutputFile::take_temporary_name(const Create& create_as) const {
  constexpr size_t kKept = NAME_MAX - 32;
  const fs::path stem = target_.parent_path() / target_.filename().native().substr(0, kKept);
  while (true) {
    std::string name = fmt::format("{}.{}-{}.part", stem.native(), getpid(), temporary_names_taken++);
    if (create_as(name.c_str()) >= 0) return name;
    if (errno != EEXIST) fail_to_write();
  }
}

void OutputFile::create() {
  const mode_t mode = old_ ? kPrivate : kAsUmaskAllows;
  file_ = open(target_.parent_path().c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
  // An unnamed file can only be linked later through /proc.
  if (file_ >= 0 && access(temporary_path().c_str(), F_OK) != 0) close(std::exchange(file_, -1));
  if (file_ >= 0) return;
  temporary_name_ = take_temporary_name(
      [&](const char* name) { return file_ = open(name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode); });
}

std::string OutputFile::temporary_path() const {
  return temporary_name_.empty() ? fmt::format("/proc/self/fd/{}", file_) : temporary_name_;
}

void OutputFile::write_to(int descriptor, std::string_view data) const {
  while (!data.empty()) {
    const ssize_t written = ::write(descriptor, data.data(), data.size());
    if (written < 0 && errno == EFAULT) fail("an input was cut short while {} was written", in_quotes(path_));
    if (written < 0 && errno != EINTR) fail_to_write();
    if (written > 0) data.remove_prefix(written);
  }
}

void OutputFile::seek(long offset) {
  if (lseek(file_, offset, SEEK_SET) < 0) fail_to_write();
}

void OutputFile::finish(bool syncs) {
  if (is_stream_) return;
  if (old_) copy_permissions(*old_);
  if (syncs && fsync(file_) != 0 && errno != EINVAL) fail_to_write();
  // A link cannot replace a file, so that is left to the rename.
  if (temporary_name_.empty()) {
    temporary_name_ = take_temporary_name([nameless = temporary_path()](const char* name) {
      return linkat(AT_FDCWD, nameless.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW);
    });
  }
  if (close(std::exchange(file_, -1)) != 0) fail_to_write();
  // Freeing a large file is slow. Holding the old file open defers that until the other outputs are replaced too.
  replaced_ = open(target_.c_str(), O_PATH | O_CLOEXEC);
}

// Only root can change the owner, and some file systems have no modes. On failure, the file ends up more private.
void OutputFile::copy_permissions(const struct stat& old) {
  constexpr const char* kAccessList = "system.posix_acl_access";
  bool keeps_group = fchown(file_, old.st_uid, old.st_gid) == 0 || fchown(file_, -1, old.st_gid) == 0;
  std::string list(XATTR_SIZE_MAX, '\0');
  if (const ssize_t size = getxattr(target_.c_str(), kAccessList, list.data(), list.size()); size > 0) {
    keeps_group &= fsetxattr(file_, kAccessList, list.data(), size, 0) == 0;
  } else {
    fremovexattr(file_, kAccessList);  // drop the ACL inherited from the folder
  }
  fchmod(file_, old.st_mode & (S_IRWXU | (keeps_group ? S_IRWXG : 0) | S_IRWXO));
}

std::string OutputFile::move_old_aside() {
  if (!old_ || is_stream_) return "";
  std::string name = temporary_name_ + ".old";
  if (std::rename(target_.c_str(), name.c_str()) != 0) fail_to_write();
  return name;
}

void OutputFile::replace(bool syncs) {
  if (is_stream_) return send();
  if (std::rename(temporary_name_.c_str(), target_.c_str()) != 0) fail_to_write();
  temporary_name_.clear();
  if (syncs) sync_folder(target_.parent_path());
}

void OutputFile::send() {
  replaced_ = open(path_.c_str(), O_WRONLY | O_APPEND | O_NOCTTY | O_CLOEXEC);
  if (replaced_ < 0) fail_to_write();
  seek(0);
  std::string piece(1 << 20, '\0');
  while (const ssize_t size = read(file_, piece.data(), piece.size())) {
    if (size < 0) fail_to_write();
    write_to(replaced_, {piece.data(), static_cast<size_t>(size)});
  }
  close(std::exchange(replaced_, -1));
}

void OutputFile::fail_to_write() const {
  const int cause = errno;
  fail("cannot write {}: {}", in_quotes(path_), std::strerror(cause));
}

OutputFile& OutputFiles::add(const std::string& path) {
  inputs_.refuse_as_output(path);
  OutputFile& added = files_.emplace_back(path);
  for (const OutputFile& other : files_) {
    if (&other == &added || added.is_stream_ || other.target_ != added.target_) continue;
    fail("the outputs {} and {} are one file; choose another name", in_quotes(other.path_), in_quotes(path));
  }
  return added;
}

void OutputFiles::commit() {
  if (files_.empty()) return;
  const bool syncs = use_ == Use::kLasting;
  inputs_.require_unchanged();
  for (OutputFile& file : files_) file.finish(syncs);

  OutputFile& first = files_.front();
  const std::string aside = files_.size() > 1 ? first.move_old_aside() : "";
  for (size_t i = 1; i < files_.size(); ++i) {
    try {
      files_[i].replace(syncs);
    } catch (const Error&) {
      // No old file has been replaced yet.
      if (i == 1 && !aside.empty()) std::rename(aside.c_str(), first.target_.c_str());
      throw;
    }
  }
  if (!aside.empty()) unlink(aside.c_str());
  first.replace(syncs);
}

}  // namespace lowbeam
