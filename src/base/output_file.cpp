#include "base/output_file.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace lowbeam {

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  static std::atomic<unsigned> serial = 0;
  do {
    temporary_path_ = fmt::format("{}.{}-{}.part", path_, getpid(), serial++);
    file_ = std::fopen(temporary_path_.c_str(), "wbxe");
  } while (file_ == nullptr && errno == EEXIST);
  if (file_ == nullptr) fail_to_write();
}

OutputFile::~OutputFile() {
  if (file_ != nullptr) std::fclose(file_);
  if (!temporary_path_.empty()) std::remove(temporary_path_.c_str());
}

void OutputFile::write(std::string_view data) {
  if (!data.empty() && std::fwrite(data.data(), 1, data.size(), file_) != data.size()) fail_to_write();
}

void OutputFile::seek(long offset) {
  if (std::fseek(file_, offset, SEEK_SET) != 0) fail_to_write();
}

void OutputFile::commit() {
  if (std::fclose(std::exchange(file_, nullptr)) != 0) fail_to_write();
  if (std::rename(temporary_path_.c_str(), path_.c_str()) != 0) fail_to_write();
  temporary_path_.clear();
}

void OutputFile::fail_to_write() const {
  const int cause = errno;
  fail("cannot write {}: {}", in_quotes(path_), std::strerror(cause));
}

}  // namespace lowbeam
