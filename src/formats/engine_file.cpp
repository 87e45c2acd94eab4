#include "formats/engine_file.h"

#include <xxhash.h>

#include <algorithm>

#include "base/checked.h"
#include "base/error.h"
#include "base/nibbles.h"
#include "base/text.h"
#include "formats/json.h"

namespace lowbeam::formats {
namespace {

constexpr std::string_view kVersion = "2";
/// It differs only in having no quantization.
constexpr std::string_view kFirstVersion = "1";
constexpr const char* kVersionKey = "lowbeam.version";
constexpr const char* kGraphKey = "lowbeam.graph";
constexpr const char* kConventionKey = "lowbeam.calling_convention";
constexpr const char* kOtherNamesKey = "lowbeam.other_weight_names";
constexpr const char* kQuantizationKey = "lowbeam.quantization";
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

}  // namespace

std::optional<EngineFile> read_engine_file(const Bytes& file) {
  auto [tensors, metadata] = read_safetensors(file);
  if (!metadata.contains(kVersionKey)) return std::nullopt;
  if (metadata[kVersionKey] != kVersion && metadata[kVersionKey] != kFirstVersion) {
    fail("the engine file has format version {}, and this release reads up to version {}; upgrade lowbeam",
         printable(metadata[kVersionKey]), kVersion);
  }
  for (const char* key : {kGraphKey, kConventionKey}) check(metadata, key, Bytes::copy_of(metadata[key]));
  for (const NamedTensor& stored : tensors) check(metadata, stored.name, stored.tensor.bytes());

  EngineFile engine{{metadata[kGraphKey], metadata[kConventionKey], {}, {}}, {}};
  std::vector<Tensor>& samples = engine.description.sample_inputs;
  while (const Tensor* sample = find_tensor(tensors, sample_name(samples.size()))) samples.push_back(*sample);
  std::erase_if(tensors, [](const NamedTensor& tensor) { return tensor.name.starts_with(kSamplePrefix); });
  engine.description.weight_names = read_weight_names(metadata, tensors);
  if (metadata[kVersionKey] != kFirstVersion) engine.description.quantization = read_quantization(metadata, tensors);
  engine.weights = std::move(tensors);
  return engine;
}

void write_engine_file(const std::string& path, const EngineDescription& description,
                       std::vector<PendingTensor> weights) {
  Metadata metadata = {{kVersionKey, std::string(kVersion)},
                       {kGraphKey, description.graph},
                       {kConventionKey, description.calling_convention},
                       {kOtherNamesKey, other_names_json(description.weight_names)},
                       {kQuantizationKey, write_quantization(description.quantization, weights)}};
  for (const char* key : {kGraphKey, kConventionKey, kOtherNamesKey, kQuantizationKey}) {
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
