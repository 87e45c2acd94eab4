#include "formats/zip_writer.h"

#include <zip.h>

#include <algorithm>

namespace lowbeam::formats {
namespace {

/// minizip counts the bytes of one write in an int.
constexpr int64_t kMaxTransfer = 1 << 30;

bool write_entry(zipFile file, const ZipEntry& entry) {
  const zip_fileinfo no_date{};
  constexpr int kZip64 = 1;
  if (zipOpenNewFileInZip64(file, entry.name.c_str(), &no_date, nullptr, 0, nullptr, 0, nullptr, 0, 0, kZip64) !=
      ZIP_OK) {
    return false;
  }
  for (const Bytes& piece : entry.pieces) {
    for (int64_t done = 0; done < piece.size(); done += kMaxTransfer) {
      if (zipWriteInFileInZip(file, piece.data() + done, std::min(kMaxTransfer, piece.size() - done)) != ZIP_OK) {
        return false;
      }
    }
  }
  return zipCloseFileInZip(file) == ZIP_OK;
}

}  // namespace

void write_zip(OutputFile& output, std::span<const ZipEntry> entries) {
  zipFile file = zipOpen64(output.temporary_path().c_str(), APPEND_STATUS_CREATE);
  if (file == nullptr) output.fail_to_write();
  const bool written = std::ranges::all_of(entries, [&](const ZipEntry& entry) { return write_entry(file, entry); });
  if (zipClose(file, nullptr) != ZIP_OK || !written) output.fail_to_write();
}

}  // namespace lowbeam::formats
