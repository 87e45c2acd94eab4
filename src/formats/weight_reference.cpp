#include "formats/weight_reference.h"

#include <xxhash.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/checksum.h"
#include "formats/file_kind.h"
#include "formats/safetensors.h"

namespace lowbeam::formats {
namespace {

namespace fs = std::filesystem;

std::string fingerprint(const Tensor& dense) {
  const Bytes& bytes = dense.bytes();
  const int64_t length = std::min<int64_t>(bytes.size(), 4096);
  std::string sample = dense.type_str();
  for (const int64_t start : {int64_t{0}, bytes.size() - length}) {
    const Bytes end = bytes.slice(start, length);
    end.read_ahead();  // or the system would read megabytes around it
    sample += end.text();
    end.give_back_pages();
  }
  return fmt::format("{:016x}", XXH3_64bits(sample.data(), sample.size()));
}

/// Resolves symbolic links in the folders only. The file itself may link into a cache whose names are hashes.
fs::path with_folders_resolved(const fs::path& path) {
  std::error_code ignored;
  const fs::path whole = fs::absolute(path, ignored);
  return fs::weakly_canonical(whole.parent_path(), ignored) / whole.filename();
}

}  // namespace

Referrer::Referrer(const std::string& engine_path, InputFiles& files)
    : folder_(with_folders_resolved(engine_path).parent_path()), files_(files) {
  std::error_code absent;
  real_folder_ = fs::is_symlink(engine_path, absent) ? fs::canonical(engine_path, absent).parent_path() : folder_;
}

const Referrer::Checkpoint& Referrer::open(const std::string& path) {
  if (const auto known = checkpoints_.find(path); known != checkpoints_.end()) return known->second;
  const Bytes file = files_.map(path);
  Checkpoint checkpoint;
  if (kind_of(file.text()) == FileKind::kSafetensors) {
    Safetensors content = read_safetensors(file);
    // Never refer into another engine file, which is likely to be overwritten.
    if (content.metadata.contains("lowbeam.version")) content.tensors.clear();
    for (const NamedTensor& stored : content.tensors) {
      checkpoint.tensors.emplace(stored.name, stored.tensor);
      const std::optional<PlaceInFile> location = stored.tensor.bytes().place();
      if (location && stored.tensor.count() > 0) checkpoint.names_by_offset.emplace(location->offset, stored.name);
    }
  }
  return checkpoints_.emplace(path, std::move(checkpoint)).first->second;
}

std::optional<WeightReference> Referrer::refer_to(const Tensor& weight) {
  const std::optional<PlaceInFile> location = weight.bytes().place();
  const std::shared_ptr<const MappedFile> mapped = MappedFile::holding(weight.bytes());
  if (!location || !mapped || !weight.is_dense() || FileVersion::at(location->path) != mapped->version()) {
    return std::nullopt;
  }
  const Checkpoint& checkpoint = open(location->path);
  const auto name = checkpoint.names_by_offset.find(location->offset);
  if (name == checkpoint.names_by_offset.end() || checkpoint.tensors.at(name->second).type_str() != weight.type_str()) {
    return std::nullopt;
  }
  const fs::path file = with_folders_resolved(location->path);
  const fs::path relative = file.lexically_relative(folder_);
  const bool is_below = folder_ == real_folder_ && !relative.empty() && *relative.begin() != "..";
  return WeightReference{is_below ? relative : file, name->second, fingerprint(weight), checksum(weight.bytes())};
}

// If the engine's path is a link, the checkpoint may be next to its target or, as in Hugging Face's cache, next to the
// link.
std::string Referrer::path_of(const WeightReference& reference) const {
  std::error_code absent;
  return (fs::exists(real_folder_ / reference.file, absent) ? real_folder_ : folder_) / reference.file;
}

Tensor Referrer::follow(const WeightReference& reference) {
  const std::string path = path_of(reference);
  try {
    const Checkpoint& checkpoint = open(path);
    const auto found = checkpoint.tensors.find(reference.tensor);
    if (found == checkpoint.tensors.end()) fail("it has no tensor {}", in_quotes(reference.tensor));
    if (fingerprint(found->second) != reference.fingerprint ||
        (!reference.checksum.empty() && checksum(found->second.bytes()) != reference.checksum)) {
      fail("its {} has changed", in_quotes(reference.tensor));
    }
    return found->second;
  } catch (const Error& error) {
    fail("the engine file refers to {} for its weights: {}; put that file back, give the weights, or compile again",
         printable(path), error.what());
  }
}

}  // namespace lowbeam::formats
