#include "formats/weight_reference.h"

#include <xxhash.h>

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/text.h"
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

/// Links among its folders are resolved. The file itself may be a link into a store whose names mean nothing.
fs::path settled(const fs::path& path) {
  std::error_code ignored;
  const fs::path whole = fs::absolute(path, ignored);
  return fs::weakly_canonical(whole.parent_path(), ignored) / whole.filename();
}

}  // namespace

Referrer::Referrer(const std::string& engine_path) : engine_(settled(engine_path)) {}

const Referrer::Checkpoint& Referrer::open(const std::string& path) {
  if (const auto known = checkpoints_.find(path); known != checkpoints_.end()) return known->second;
  const Bytes file = Bytes::map_file(path);
  Checkpoint checkpoint;
  if (kind_of(file.text()) == FileKind::kSafetensors) {
    Safetensors content = read_safetensors(file);
    // An engine file is apt to be written anew.
    if (content.metadata.contains("lowbeam.version")) content.tensors.clear();
    for (const NamedTensor& stored : content.tensors) {
      checkpoint.tensors.emplace(stored.name, stored.tensor);
      const std::optional<PlaceInFile> place = stored.tensor.bytes().place();
      if (place && stored.tensor.count() > 0) checkpoint.names_by_offset.emplace(place->offset, stored.name);
    }
  }
  return checkpoints_.emplace(path, std::move(checkpoint)).first->second;
}

std::optional<WeightReference> Referrer::refer_to(const Tensor& weight) {
  const std::optional<PlaceInFile> place = weight.bytes().place();
  std::error_code absent;
  if (!place || !weight.is_dense() || !fs::is_regular_file(place->path, absent) ||
      fs::equivalent(place->path, engine_, absent)) {
    return std::nullopt;
  }
  const Checkpoint& checkpoint = open(place->path);
  const auto name = checkpoint.names_by_offset.find(place->offset);
  if (name == checkpoint.names_by_offset.end()) return std::nullopt;
  const std::string own = fingerprint(weight);
  if (own != fingerprint(checkpoint.tensors.at(name->second))) return std::nullopt;
  const fs::path file = settled(place->path);
  const fs::path relative = file.lexically_relative(fs::path(engine_).parent_path());
  return WeightReference{relative.empty() || *relative.begin() == ".." ? file : relative, name->second, own};
}

Tensor Referrer::follow(const WeightReference& reference) {
  const fs::path path = fs::path(engine_).parent_path() / reference.file;
  try {
    const Checkpoint& checkpoint = open(path);
    const auto found = checkpoint.tensors.find(reference.tensor);
    if (found == checkpoint.tensors.end()) fail("it has no tensor {}", in_quotes(reference.tensor));
    if (fingerprint(found->second) != reference.fingerprint) fail("its {} has changed", in_quotes(reference.tensor));
    return found->second;
  } catch (const Error& error) {
    fail("the engine file refers to {} for its weights: {}; put that file back, give the weights, or compile again",
         printable(path.native()), error.what());
  }
}

}  // namespace lowbeam::formats
