#include "formats/engine_file.h"

#include <xxhash.h>

#include <algorithm>
#include <charconv>

#include "base/checked.h"
#include "base/error.h"
#include "base/nibbles.h"
#include "base/text.h"
#include "formats/json.h"

namespace lowbeam::formats {
namespace {

/// Version 2 added quantization, and version 3 references.
constexpr int kVersion = 3;
constexpr const char* kVersionKey = "lowbeam.version";
constexpr const char* kGraphKey = "lowbeam.graph";
constexpr const char* kConventionKey = "lowbeam.calling_convention";
constexpr const char* kOtherNamesKey = "lowbeam.other_weight_names";
constexpr const char* kQuantizationKey = "lowbeam.quantization";
constexpr const char* kReferencesKey = "lowbeam.references";
constexpr std::string_view kSamplePrefix = "lowbeam.sample.";

std::string sample_name(size_t index) { return fmt::format("{}{}", kSamplePrefix, index); }

std::string checksum_key(std::string_view name) { return fmt::format("lowbeam.checksum.{}", name); }

/// Reads a piece at a time, so that checking a mapped file does not make it resident.
std::string checksum(const Bytes& bytes) {
  constexpr int64_t kPiece = 8 << 20;
  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  for (int64_t done = 0; done < bytes.size(); done += kPiece) {
    const Bytes piece = bytes.slice(done, std::min(kPiece, bytes.size() - done));
    XXH3_64bits_update(&state, piece.data(), piece.size());
    piece.give_back_pages();
  }
  return fmt::format("{:016x}", XXH3_64bits_digest(&state));
}

void check(const Metadata& metadata, std::string_view name, const Bytes& bytes) {
  const auto recorded = metadata.find(checksum_key(name));
  if (recorded == metadata.end() || recorded->second != checksum(bytes)) {
    fail("the engine file is damaged: the checksum of {} is wrong; copy or compile it again", in_quotes(name));
  }
}

/// Those that are not stored under their own.
std::string other_names_json(const std::map<std::string, std::string>& names) {
  std::vector<std::string> members;
  for (const auto& [name, stored_as] : names) {
    if (name != stored_as) members.push_back(json_string(name) + ":" + json_string(stored_as));
  }
  return "{" + join(members, std::identity(), ",") + "}";
}

std::map<std::string, std::string> read_weight_names(Metadata& metadata, std::span<const NamedTensor> weights) {
  std::map<std::string, std::string> names;
  for (const NamedTensor& weight : weights) names[weight.name] = weight.name;
  if (!metadata.contains(kOtherNamesKey)) return names;
  check(metadata, kOtherNamesKey, Bytes::copy_of(metadata[kOtherNamesKey]));
  const JsonDocument others(metadata[kOtherNamesKey], kOtherNamesKey);
  for (const auto& [name, stored_as] : others.root().members()) names.emplace(name, stored_as.string());
  return names;
}

std::string strings_json(const auto& strings) { return "[" + join(strings, json_string, ",") + "]"; }

/// Also makes the tensors that are to be nibbles so.
std::string write_quantization(const QuantizationRecord& record, std::vector<PendingTensor>& weights) {
  std::vector<std::string> nibbles;
  for (PendingTensor& weight : weights) {
    if (!record.nibbles.contains(weight.name)) continue;
    nibbles.push_back(fmt::format(R"({}:{{"dtype":"{}","shape":{}}})", json_string(weight.name), name_of(weight.dtype),
                                  bracketed(weight.shape)));
    weight = {weight.name, DType::kU8, {ceil_quotient(element_count(weight.shape), 2)}, [make = weight.make] {
                return packed_nibbles(make());
              }};
  }
  const auto recipe_json = [](const auto& recipe) {
    return fmt::format(R"({{"graph":{},"names":{}}})", json_string(recipe.first), strings_json(recipe.second));
  };
  return fmt::format(R"({{"recipes":[{}],"frozen":{},"nibbles":{{{}}}}})", join(record.recipes, recipe_json, ","),
                     strings_json(record.frozen), join(nibbles, std::identity(), ","));
}

/// Also unpacks the tensors that are nibbles.
QuantizationRecord read_quantization(Metadata& metadata, std::vector<NamedTensor>& weights) {
  check(metadata, kQuantizationKey, Bytes::copy_of(metadata[kQuantizationKey]));
  const JsonDocument document(metadata[kQuantizationKey], kQuantizationKey);
  QuantizationRecord record;
  for (const Json recipe : document.root()["recipes"].items()) {
    std::vector<std::string>& names = record.recipes.emplace_back(recipe["graph"].string(), 0).second;
    for (const Json name : recipe["names"].items()) names.push_back(name.string());
  }
  for (const Json name : document.root()["frozen"].items()) record.frozen.insert(name.string());
  for (NamedTensor& weight : weights) {
    const Json type = document.root()["nibbles"][weight.name];
    if (type.is_null()) continue;
    const Tensor packed = weight.tensor;
    const DType dtype = dtype_named(type["dtype"].string()).value_or(DType::kBool);
    weight.tensor = unpacked_nibbles(packed, dtype, type["shape"].integers());
    packed.bytes().give_back_pages();
    record.nibbles.insert(weight.name);
  }
  return record;
}

std::string references_json(const std::map<std::string, WeightReference>& references) {
  const auto member = [](const auto& entry) {
    const auto& [file, tensor, fingerprint] = entry.second;
    return fmt::format(R"({}:{{"file":{},"tensor":{},"fingerprint":{}}})", json_string(entry.first), json_string(file),
                       json_string(tensor), json_string(fingerprint));
  };
  return "{" + join(references, member, ",") + "}";
}

void read_references(Metadata& metadata, EngineDescription& description) {
  check(metadata, kReferencesKey, Bytes::copy_of(metadata[kReferencesKey]));
  const JsonDocument document(metadata[kReferencesKey], kReferencesKey);
  for (const auto& [name, place] : document.root().members()) {
    description.references.emplace(
        name, WeightReference{place["file"].string(), place["tensor"].string(), place["fingerprint"].string()});
    description.weight_names.emplace(name, name);
  }
}

/// From version 3 on it has a checksum too, so that a damaged digit is not taken for another version.
int read_version(Metadata& metadata) {
  const std::string& text = metadata[kVersionKey];
  int version = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), version).ptr != text.data() + text.size() ||
      version < 1) {
    fail("the engine file is damaged: its format version is {}; copy or compile it again", in_quotes(text));
  }
  if (version > kVersion) {
    fail(
        "the engine file has format version {}, from a newer release, and this one reads up to version {}; upgrade "
        "lowbeam",
        version, kVersion);
  }
  if (version >= 3 || metadata.contains(checksum_key(kVersionKey))) check(metadata, kVersionKey, Bytes::copy_of(text));
  return version;
}

}  // namespace

std::optional<EngineFile> read_engine_file(const Bytes& file) {
  auto [tensors, metadata] = read_safetensors(file);
  if (!metadata.contains(kVersionKey)) return std::nullopt;
  const int version = read_version(metadata);
  for (const char* key : {kGraphKey, kConventionKey}) check(metadata, key, Bytes::copy_of(metadata[key]));
  for (const NamedTensor& stored : tensors) check(metadata, stored.name, stored.tensor.bytes());

  EngineFile engine{{metadata[kGraphKey], metadata[kConventionKey], {}, {}}, {}};
  std::vector<Tensor>& samples = engine.description.sample_inputs;
  while (const Tensor* sample = find_tensor(tensors, sample_name(samples.size()))) samples.push_back(*sample);
  std::erase_if(tensors, [](const NamedTensor& tensor) { return tensor.name.starts_with(kSamplePrefix); });
  engine.description.weight_names = read_weight_names(metadata, tensors);
  if (version >= 2) engine.description.quantization = read_quantization(metadata, tensors);
  if (version >= 3) read_references(metadata, engine.description);
  engine.weights = std::move(tensors);
  return engine;
}

void write_engine_file(const std::string& path, const EngineDescription& description,
                       std::vector<PendingTensor> weights) {
  Metadata metadata = {{kVersionKey, std::to_string(kVersion)},
                       {kGraphKey, description.graph},
                       {kConventionKey, description.calling_convention},
                       {kOtherNamesKey, other_names_json(description.weight_names)},
                       {kQuantizationKey, write_quantization(description.quantization, weights)},
                       {kReferencesKey, references_json(description.references)}};
  for (const char* key : {kVersionKey, kGraphKey, kConventionKey, kOtherNamesKey, kQuantizationKey, kReferencesKey}) {
    metadata[checksum_key(key)] = checksum(Bytes::copy_of(metadata[key]));
  }

  std::vector<PendingTensor> tensors = std::move(weights);
  for (const PendingTensor& weight : tensors) {
    if (weight.name.starts_with(kSamplePrefix) || metadata.contains(weight.name)) {
      fail("engine files reserve the name {}; rename that weight", in_quotes(weight.name));
    }
  }
  for (size_t i = 0; i < description.sample_inputs.size(); ++i) {
    tensors.push_back(PendingTensor::of({sample_name(i), description.sample_inputs[i]}));
  }
  for (PendingTensor& tensor : tensors) {
    std::string& recorded = metadata[checksum_key(tensor.name)] = checksum({});  // holds the place of the real one
    tensor.make = [&recorded, make = std::move(tensor.make)] {
      Tensor dense = make().dense();
      recorded = checksum(dense.bytes());
      return dense;
    };
  }
  write_safetensors(path, std::move(tensors), [&] { return metadata; });
}

}  // namespace lowbeam::formats
