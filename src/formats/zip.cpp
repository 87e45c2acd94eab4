#include "formats/zip.h"

#include <unzip.h>
#include <zip.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/output_file.h"
#include "base/text.h"

namespace lowbeam::formats {
namespace {

/// minizip counts the bytes of one read or write in an int.
constexpr int64_t kMaxTransfer = 1 << 30;
/// No deflate stream expands by more, so a larger claim is false.
constexpr int64_t kMaxInflation = 1032;

/// Lets minizip read from memory. It is made on opening and deleted on closing.
struct MemoryStream {
  std::string_view data;
  uint64_t position = 0;

  static MemoryStream& of(voidpf stream) { return *static_cast<MemoryStream*>(stream); }
};

zlib_filefunc64_def memory_functions() {
  zlib_filefunc64_def functions{};
  functions.zopen64_file = [](voidpf, const void* bytes, int) -> voidpf {
    return new MemoryStream{static_cast<const Bytes*>(bytes)->text()};
  };
  functions.zread_file = [](voidpf, voidpf stream, void* buffer, uLong size) -> uLong {
    auto& [data, position] = MemoryStream::of(stream);
    const size_t count = position < data.size() ? data.copy(static_cast<char*>(buffer), size, position) : 0;
    position += count;
    return count;
  };
  functions.ztell64_file = [](voidpf, voidpf stream) -> ZPOS64_T { return MemoryStream::of(stream).position; };
  functions.zseek64_file = [](voidpf, voidpf stream, ZPOS64_T offset, int from) -> long {
    auto& [data, position] = MemoryStream::of(stream);
    if (from == ZLIB_FILEFUNC_SEEK_CUR) offset += position;
    if (from == ZLIB_FILEFUNC_SEEK_END) offset += data.size();
    position = offset;
    return offset <= data.size() ? 0 : -1;
  };
  functions.zclose_file = [](voidpf, voidpf stream) {
    delete &MemoryStream::of(stream);
    return 0;
  };
  functions.zerror_file = [](voidpf, voidpf) { return 0; };
  return functions;
}

bool write_entry(zipFile file, const ZipEntry& entry) {
  const zip_fileinfo no_date{};
  constexpr int kZip64 = 1;
  if (zipOpenNewFileInZip64(file, entry.name.c_str(), &no_date, nullptr, 0, nullptr, 0, nullptr, 0, 0, kZip64) != ZIP_OK) {
    return false;
  }
  for (const Bytes& piece : entry.pieces) {
    for (int64_t done = 0; done < piece.size(); done += kMaxTransfer) {
      if (zipWriteInFileInZip(file, piece.data() + done, std::min(kMaxTransfer, piece.size() - done)) != ZIP_OK) return false;
    }
  }
  return zipCloseFileInZip(file) == ZIP_OK;
}

}  // namespace

ZipReader::ZipReader(Bytes archive) : archive_(std::move(archive)) {
  zlib_filefunc64_def functions = memory_functions();
  unzFile file = unzOpen2_64(&archive_, &functions);
  if (file == nullptr) fail("the zip archive is truncated or damaged: its directory cannot be found; copy it again");
  handle_ = std::shared_ptr<void>(file, &unzClose);

  unz_global_info64 whole{};
  unzGetGlobalInfo64(file, &whole);
  std::string name(UINT16_MAX, '\0');
  for (uint64_t i = 0; i < whole.number_entry; ++i) {
    unz_file_info64 info{};
    unz64_file_pos position{};
    if ((i == 0 ? unzGoToFirstFile(file) : unzGoToNextFile(file)) != UNZ_OK ||
        unzGetCurrentFileInfo64(file, &info, name.data(), name.size(), nullptr, 0, nullptr, 0) != UNZ_OK ||
        unzGetFilePos64(file, &position) != UNZ_OK) {
      fail("the directory of the zip archive is damaged; copy it again");
    }
    const std::string_view entry(name.data(), info.size_filename);
    if (entry.ends_with('/') || entry.starts_with("__MACOSX/")) continue;
    if ((info.flag & 1U) != 0) fail("the zip archive is encrypted; unpack it and zip it again without a password");
    entries_.emplace(entry, Entry{position.pos_in_zip_directory, position.num_of_file, static_cast<int64_t>(info.uncompressed_size),
                                  static_cast<int64_t>(info.compressed_size), info.compression_method == 0});
  }
}

std::vector<std::string> ZipReader::names() const {
  std::vector<std::string> names;
  names.reserve(entries_.size());
  for (const auto& entry : entries_) names.push_back(entry.first);
  return names;
}

Bytes ZipReader::read(std::string_view name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) fail("the archive has no entry {}", in_quotes(name));
  const Entry& entry = found->second;
  const auto check = [&](bool holds) {
    if (!holds) fail("the archive's entry {} is damaged, or compressed by another method than deflate", in_quotes(name));
  };
  unzFile file = handle_.get();
  const unz64_file_pos position{entry.directory_offset, entry.number};
  check(unzGoToFilePos64(file, &position) == UNZ_OK && unzOpenCurrentFile(file) == UNZ_OK);
  const Bytes raw = archive_.slice(static_cast<int64_t>(unzGetCurrentFileZStreamPos64(file)), entry.compressed_size);
  if (entry.is_stored) return raw;

  check(entry.size >= 0 && entry.size / kMaxInflation <= raw.size());
  Bytes content = Bytes::allocate(entry.size);
  for (int64_t done = 0; done < entry.size; done += kMaxTransfer) {
    const int64_t count = std::min(kMaxTransfer, entry.size - done);
    check(unzReadCurrentFile(file, content.data() + done, count) == count);
  }
  check(unzCloseCurrentFile(file) == UNZ_OK);
  raw.give_back_pages();
  return content;
}

void write_zip(const std::string& path, std::span<const ZipEntry> entries) {
  OutputFile output(path);
  zipFile file = zipOpen64(output.temporary_path().c_str(), APPEND_STATUS_CREATE);
  if (file == nullptr) output.fail_to_write();
  const bool written = std::ranges::all_of(entries, [&](const ZipEntry& entry) { return write_entry(file, entry); });
  if (zipClose(file, nullptr) != ZIP_OK || !written) output.fail_to_write();
  output.commit();
}

}  // namespace lowbeam::formats
