#include "backends/cuda/nvidia/kernel_cache.h"

#include <xxhash.h>

#include <cstdlib>
#include <filesystem>

#include "base/bytes.h"
#include "base/error.h"
#include "base/output_file.h"

namespace lowbeam::cuda {
namespace {

namespace fs = std::filesystem;

std::string digest_of(std::string_view text) {
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

fs::path cache_folder() {
  for (const auto& [variable, below] :
       {std::pair("LOWBEAM_CACHE", ""), {"XDG_CACHE_HOME", "lowbeam/kernels"}, {"HOME", ".cache/lowbeam/kernels"}}) {
    if (const char* folder = std::getenv(variable); folder != nullptr && *folder != 0) return fs::path(folder) / below;
  }
  return {};
}

}  // namespace

CachedKernel::CachedKernel(std::string_view key) {
  if (const fs::path folder = cache_folder(); !folder.empty()) path_ = folder / digest_of(key);
}

// A file holds the binary's digest, followed by the binary.
std::optional<std::string> CachedKernel::read() const {
  constexpr size_t kDigestLength = 32;
  try {
    const Bytes file = Bytes::map_file(path_);
    const std::string_view binary = file.text().substr(std::min(kDigestLength, file.text().size()));
    if (file.text().starts_with(digest_of(binary))) return std::string(binary);
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void CachedKernel::write(std::string_view binary) const {
  if (path_.empty()) return;
  std::error_code ignored;
  fs::create_directories(fs::path(path_).parent_path(), ignored);
  try {
    OutputFiles outputs({}, OutputFiles::Use::kScratch);
    outputs.add(path_).write(digest_of(binary) + std::string(binary));
    outputs.commit();
  } catch (const Error&) {
    return;
  }
}

}  // namespace lowbeam::cuda
