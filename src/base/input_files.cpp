#include "base/input_files.h"

#include "base/error.h"
#include "base/text.h"

namespace lowbeam {

Bytes InputFiles::map(const std::string& path) {
  Bytes bytes = Bytes::map_file(path);
  add(bytes);
  return bytes;
}

void InputFiles::add(const Bytes& bytes) {
  const std::shared_ptr<const MappedFile> file = MappedFile::holding(bytes);
  if (file && mapped_.insert(file).second) protected_.insert_or_assign(file->path(), file->version());
}

void InputFiles::add(const InputFiles& others) {
  mapped_.insert(others.mapped_.begin(), others.mapped_.end());
  for (const auto& [path, version] : others.protected_) protected_.insert_or_assign(path, version);
}

void InputFiles::protect(const std::string& path) {
  if (const std::optional<FileVersion> version = FileVersion::at(path)) protected_.insert_or_assign(path, *version);
}

void InputFiles::allow_replacing(const FileVersion& file) {
  std::erase_if(protected_, [&](const auto& entry) { return entry.second == file; });
}

void InputFiles::require_unchanged() const {
  if (!mapped_.empty()) BusErrorGuard::renew();
  for (const std::shared_ptr<const MappedFile>& file : mapped_) file->require_unchanged();
}

void InputFiles::refuse_as_output(const std::string& path) const {
  const std::optional<FileVersion> output = FileVersion::at(path);
  for (const auto& [input, version] : protected_) {
    if (output != version) continue;
    fail("writing {} would replace the input {}; choose another name", in_quotes(path), in_quotes(input));
  }
}

}  // namespace lowbeam
