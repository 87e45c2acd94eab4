#include "base/output_file.h"

#include <fcntl.h>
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

constexpr mode_t kAsUmaskAllows = 0666;

std::atomic<unsigned> temporary_names_taken = 0;

}  // namespace

template <class Create>
void OutputFile::take_temporary_name(const Create& create) {
  while (temporary_name_.empty()) {
    std::string name = fmt::format("{}.{}-{}.part", path_, getpid(), temporary_names_taken++);
    if (create(name.c_str()) >= 0) {
      temporary_name_ = std::move(name);
    } else if (errno != EEXIST) {
      fail_to_write();
    }
  }
}

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  if (open_nameless()) return;
  take_temporary_name(
      [this](const char* name) { return file_ = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kAsUmaskAllows); });
}

OutputFile::~OutputFile() {
  if (file_ >= 0) close(file_);
  if (replaced_ >= 0) close(replaced_);
  if (!temporary_name_.empty()) unlink(temporary_name_.c_str());
}

bool OutputFile::open_nameless() {
#ifdef O_TMPFILE
  const std::string folder = path_.substr(0, path_.rfind('/') + 1) + ".";
  file_ = open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kAsUmaskAllows);
  // Only through /proc can it be given a name later.
  if (file_ >= 0 && access(temporary_path().c_str(), F_OK) != 0) close(std::exchange(file_, -1));
#endif
  return file_ >= 0;
}

std::string OutputFile::temporary_path() const {
  return temporary_name_.empty() ? fmt::format("/proc/self/fd/{}", file_) : temporary_name_;
}

void OutputFile::write(std::string_view data) {
  while (!data.empty()) {
    const ssize_t written = ::write(file_, data.data(), data.size());
    if (written < 0 && errno != EINTR) fail_to_write();
    if (written > 0) data.remove_prefix(written);
  }
}

void OutputFile::seek(long offset) {
  if (lseek(file_, offset, SEEK_SET) < 0) fail_to_write();
}

void OutputFile::commit() {
  // A link cannot replace a file, so that is left to the rename.
  take_temporary_name([nameless = temporary_path()](const char* name) {
    return linkat(AT_FDCWD, nameless.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW);
  });
  if (close(std::exchange(file_, -1)) != 0) fail_to_write();
#ifdef O_PATH
  // Freeing a large file takes long. Holding on to it puts that off until those that belong with it are replaced too.
  replaced_ = open(path_.c_str(), O_PATH | O_CLOEXEC);
#endif
  if (std::rename(temporary_name_.c_str(), path_.c_str()) != 0) fail_to_write();
  temporary_name_.clear();
}

void OutputFile::fail_to_write() const {
  const int cause = errno;
  fail("cannot write {}: {}", in_quotes(path_), std::strerror(cause));
}

}  // namespace lowbeam
