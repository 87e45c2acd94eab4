#include "formats/disk_cache.h"

#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cstdlib>
#include <functional>

#include "base/bytes.h"
#include "base/error.h"
#include "base/output_file.h"
#include "base/text.h"

namespace lowbeam::formats {
namespace {

namespace fs = std::filesystem;

constexpr size_t kDigestLength = 32;

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value == nullptr ? "" : value;
}

/// An entry's file starts with this. It covers the name, so that a file cannot pass for another entry.
std::string seal_of(const std::string& name, std::string_view content) {
  return DiskCache::name_for(name + DiskCache::name_for(content));
}

void trim_to(int64_t limit) {
  std::vector<DiskCache::Entry> all;
  for (const std::string_view section : DiskCache::kSections) {
    std::ranges::move(DiskCache(section).entries(), std::back_inserter(all));
  }
  std::ranges::sort(all, std::greater(), &DiskCache::Entry::last_use);
  std::error_code ignored;  // another process may be first
  for (const DiskCache::Entry& entry : all) {
    limit -= entry.size;
    if (limit < 0) fs::remove(entry.path, ignored);
  }
}

}  // namespace

fs::path DiskCache::folder() {
  if (const std::string_view own = variable("LOWBEAM_CACHE"); !own.empty()) return own;
  if (const std::string_view all = variable("XDG_CACHE_HOME"); !all.empty()) return fs::path(all) / "lowbeam";
  return variable("HOME").empty() ? fs::path() : fs::path(variable("HOME")) / ".cache/lowbeam";
}

int64_t DiskCache::limit() {
  constexpr int64_t kDefault = 1'000'000'000;
  const std::string_view text = variable("LOWBEAM_CACHE_LIMIT");
  if (text.empty()) return kDefault;
  const std::optional<int64_t> bytes = text == "0" ? 0 : from_byte_units(text);
  if (!bytes) fail("LOWBEAM_CACHE_LIMIT must be a size such as '4GB', or 0 for no cache; not {}", in_quotes(text));
  return *bytes;
}

std::string DiskCache::name_for(std::string_view key) {
  const XXH128_hash_t hash = XXH3_128bits(key.data(), key.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

DiskCache::DiskCache(std::string_view section) : place_(folder().empty() ? fs::path() : folder() / section) {}

std::string DiskCache::obstacle() const {
  if (limit() == 0) return "LOWBEAM_CACHE_LIMIT is 0";
  if (place_.empty()) return "neither LOWBEAM_CACHE nor HOME is set";
  struct stat status {};
  if (stat(place_.c_str(), &status) != 0) return "";
  const bool is_trusted =
      (status.st_uid == geteuid() || status.st_uid == 0) && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  return is_trusted ? "" : fmt::format("other users can write to {}; make it yours alone", in_quotes(place_.string()));
}

std::vector<DiskCache::Entry> DiskCache::entries() const {
  std::vector<Entry> found;
  std::error_code error;
  for (fs::directory_iterator file(place_, error); file != fs::directory_iterator(); file.increment(error)) {
    const std::string name = file->path().filename();
    if (name.size() < kDigestLength || name.find_first_not_of("0123456789abcdef") != std::string::npos) continue;
    const auto size = static_cast<int64_t>(file->file_size(error));
    if (!error) found.push_back({file->path(), size, file->last_write_time(error)});
  }
  std::ranges::sort(found, std::greater(), &Entry::last_use);
  return found;
}

std::optional<std::string> DiskCache::read(const std::string& name) const {
  std::error_code ignored;
  if (!obstacle().empty() || !fs::is_regular_file(place_ / name, ignored)) return std::nullopt;
  try {
    const Bytes file = Bytes::map_file(place_ / name);
    std::string content(file.text().substr(std::min(kDigestLength, file.text().size())));
    if (!file.text().starts_with(seal_of(name, content))) return std::nullopt;
    return content;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void DiskCache::note_use(const std::string& name) const {
  std::error_code ignored;
  fs::last_write_time(place_ / name, fs::file_time_type::clock::now(), ignored);
}

std::string DiskCache::write(const std::string& name, std::string_view content) const {
  if (limit() > 0 && !place_.empty()) {
    std::error_code ignored;
    fs::create_directories(place_.parent_path(), ignored);
    mkdir(place_.c_str(), S_IRWXU);
  }
  if (std::string reason = obstacle(); !reason.empty()) return reason;
  try {
    OutputFiles outputs({}, OutputFiles::Use::kScratch);
    outputs.add(place_ / name).write(seal_of(name, content).append(content));
    outputs.commit();
  } catch (const Error& error) {
    return error.what();
  }
  note_use(name);
  trim_to(limit());
  return "";
}

void DiskCache::clear() const {
  for (const Entry& entry : entries()) {
    std::error_code error;
    fs::remove(entry.path, error);
    if (error) fail("cannot remove {}: {}", in_quotes(entry.path.string()), error.message());
  }
}

}  // namespace lowbeam::formats
