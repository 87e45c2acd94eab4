// The offsets of fields are those of PKWARE's APPNOTE.TXT, sections 4.3 and 4.5.3.
#include "formats/zip_reader.h"

#include <libdeflate.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <new>
#include <utility>

#include "base/checked.h"
#include "base/error.h"
#include "base/file_names.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/checksum.h"

namespace lowbeam::formats {
namespace {

constexpr std::string_view kDirectoryRecord = "PK\x01\x02";
constexpr std::string_view kLocalHeader = "PK\x03\x04";
constexpr std::string_view kEndRecord = "PK\x05\x06";
constexpr std::string_view kZip64EndRecord = "PK\x06\x06";
constexpr std::string_view kZip64Locator = "PK\x06\x07";
constexpr int64_t kStored = 0;
constexpr int64_t kDeflated = 8;

int64_t field(const Bytes& record, int64_t offset, int64_t width) {
  int64_t value = 0;
  std::memcpy(&value, record.slice(offset, width).data(), width);
  return value;
}

/// The rest of the archive from `offset`, where a record with this signature must start.
Bytes record_at(const Bytes& archive, int64_t offset, std::string_view signature) {
  if (offset < 0 || offset > archive.size() || !archive.text().substr(offset).starts_with(signature)) {
    fail("the zip archive is damaged at offset {}; copy it again", offset);
  }
  return archive.slice(offset, archive.size() - offset);
}

struct Directory {
  int64_t entries;
  int64_t offset;
};

Directory find_directory(const Bytes& archive) {
  constexpr int64_t kLocatorSize = 20;
  // Only a comment of up to 64 KiB can follow the end record.
  const int64_t tail = std::max<int64_t>(archive.size() - 22 - UINT16_MAX, 0);
  const size_t found = archive.text().substr(tail).rfind(kEndRecord);
  if (found == std::string_view::npos) fail("the zip archive is truncated: its directory is missing; copy it again");
  const int64_t end = tail + static_cast<int64_t>(found);
  if (end < kLocatorSize || !archive.text().substr(end - kLocatorSize).starts_with(kZip64Locator)) {
    return {field(archive, end + 10, 2), field(archive, end + 16, 4)};
  }
  const Bytes record = record_at(archive, field(archive, end - kLocatorSize + 8, 8), kZip64EndRecord);
  return {field(record, 32, 8), field(record, 48, 8)};
}

/// Returns whether `raw` inflated to exactly the size of `content`.
bool inflate_into(const Bytes& raw, const Bytes& content) {
  const std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)> inflater(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!inflater) throw std::bad_alloc();
  return libdeflate_deflate_decompress(inflater.get(), raw.data(), raw.size(), content.data(), content.size(),
                                       nullptr) == LIBDEFLATE_SUCCESS;
}

/// Some tools on Windows write backslashes.
std::string with_forward_slashes(const Bytes& name) {
  std::string text(name.text());
  std::ranges::replace(text, '\\', '/');
  return text;
}

[[noreturn]] void refuse_damaged_entry(std::string_view name) {
  fail("the archive's entry {} is damaged; copy the file again", in_quotes(name));
}

}  // namespace

ZipReader::ZipReader(Bytes archive) : archive_(std::move(archive)) {
  limits::kFileSize.check(archive_.size(), "the file");
  auto [entries, offset] = find_directory(archive_);
  limits::kItems.check(entries, "the zip archive");
  for (int64_t i = 0; i < entries; ++i) offset = read_directory_record(offset);

  // Overlapping entries would let a small file expand to any amount of data, as in a zip bomb.
  int64_t room = archive_.size();
  for (const auto& [name, entry] : entries_) {
    if (entry.size < 0 || entry.compressed_size < 0 || entry.compressed_size > room) {
      fail("the zip archive is damaged: it has no room for its entry {}; copy it again", in_quotes(name));
    }
    room -= entry.compressed_size;
    if (entry.method != kStored) inflated_size_ = checked_add(inflated_size_, entry.size);
  }
  limits::inflated_size(archive_.size()).check(inflated_size_, "once inflated, the zip archive");
}

int64_t ZipReader::read_directory_record(int64_t offset) {
  constexpr int64_t kFixedSize = 46;
  const Bytes record = record_at(archive_, offset, kDirectoryRecord);
  if ((field(record, 8, 2) & 1) != 0) {
    fail("the zip archive is encrypted; unpack it and zip it again without a password");
  }
  Entry entry{field(record, 10, 2), field(record, 16, 4), field(record, 20, 4), field(record, 24, 4),
              field(record, 42, 4)};
  const Bytes name = record.slice(kFixedSize, field(record, 28, 2));
  const Bytes extras = record.slice(kFixedSize + name.size(), field(record, 30, 2));

  // The extra field with id 1 holds those values that did not fit in 32 bits.
  for (int64_t extra = 0; extra + 4 <= extras.size(); extra += 4 + field(extras, extra + 2, 2)) {
    if (field(extras, extra, 2) != 1) continue;
    int64_t next = extra + 4;
    for (int64_t* value : {&entry.size, &entry.compressed_size, &entry.header_offset}) {
      if (*value == UINT32_MAX) *value = field(extras, std::exchange(next, next + 8), 8);
    }
  }
  if (const std::string path = with_forward_slashes(name); !path.ends_with('/') && !is_system_clutter(path)) {
    entries_.emplace(path, entry);
  }
  return offset + kFixedSize + name.size() + extras.size() + field(record, 32, 2);
}

std::vector<std::string> ZipReader::names() const {
  std::vector<std::string> names;
  names.reserve(entries_.size());
  for (const auto& entry : entries_) names.push_back(entry.first);
  return names;
}

Bytes ZipReader::data_of(std::string_view name, const Entry& entry) const {
  constexpr int64_t kFixedSize = 30;
  const Bytes header = record_at(archive_, entry.header_offset, kLocalHeader);
  const Bytes own_name = header.slice(kFixedSize, field(header, 26, 2));
  if (with_forward_slashes(own_name) != name) refuse_damaged_entry(name);
  // PyTorch aligns the data by an extra field that only the local header has.
  return header.slice(kFixedSize + own_name.size() + field(header, 28, 2), entry.compressed_size);
}

void ZipReader::verify() const {
  for (const auto& [name, entry] : entries_) {
    const Bytes data = data_of(name, entry);
    const bool has_crc = entry.crc != 0;  // PyTorch can be told to compute none
    if (entry.method == kStored && has_crc && crc_of(data) != entry.crc) refuse_damaged_entry(name);
  }
}

Bytes ZipReader::read(std::string_view name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) fail("the archive has no entry {}", in_quotes(name));
  const Entry& entry = found->second;
  Bytes raw = data_of(name, entry);
  if (entry.method == kStored) return raw;
  if (entry.method != kDeflated) {
    fail("the archive's entry {} is compressed by another method than deflate; zip it again", in_quotes(name));
  }

  constexpr int64_t kMaxInflation = 1032;  // no deflate stream expands by more, so a larger claim is false
  const bool is_plausible = entry.size / kMaxInflation <= raw.size();
  Bytes content = Bytes::allocate(is_plausible ? entry.size : 0);
  if (!is_plausible || !inflate_into(raw, content) || crc_of(content) != entry.crc) refuse_damaged_entry(name);
  raw.give_back_pages();
  return content;
}

}  // namespace lowbeam::formats
