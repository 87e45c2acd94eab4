#include "formats/engine_file.h"

#include <algorithm>
#include <charconv>

#include "base/checked.h"
#include "base/error.h"
#include "base/nibbles.h"
#include "base/text.h"
#include "formats/checksum.h"
#include "formats/json.h"
#include "formats/json_text.h"

namespace lowbeam::formats {
namespace {

/// docs/files.md lists what each version added.
constexpr int kVersion = 7;
constexpr const char* kVersionKey = "lowbeam.version";
constexpr const char* kGraphKey = "lowbeam.graph";
constexpr const char* kConventionKey = "lowbeam.calling_convention";
constexpr const char* kOtherNamesKey = "lowbeam.other_weight_names";
constexpr const char* kQuantizationKey = "lowbeam.quantization";
constexpr const char* kReferencesKey = "lowbeam.references";
constexpr const char* kShapesKey = "lowbeam.example_shapes";
constexpr const char* kStateDictKey = "lowbeam.state_dict_names";
constexpr std::string_view kSamplePrefix = "lowbeam.sample.";
constexpr std::string_view kAttachmentPrefix = "lowbeam.attachment.";

std::string sample_name(size_t index) { return fmt::format("{}{}", kSamplePrefix, index); }

std::string checksum_key(std::string_view name) { return fmt::format("lowbeam.checksum.{}", name); }

void check(const Metadata& metadata, std::string_view name, const Bytes& bytes) {
  const auto recorded = metadata.find(checksum_key(name));
  if (recorded == metadata.end() || recorded->second != checksum(bytes)) {
    fail("the engine file is damaged: the checksum of {} is wrong; copy or compile it again", in_quotes(name));
  }
}

JsonDocument checked_json(Metadata& metadata, const char* key) {
  check(metadata, key, Bytes::copy_of(metadata[key]));
  return {metadata[key], key};
}

/// The weights that are not stored under their own names.
JsonText other_names_json(std::map<std::string, std::string> names) {
  std::erase_if(names, [](const auto& entry) { return entry.first == entry.second; });
  return JsonText::object(names);
}

std::map<std::string, std::string> read_weight_names(Metadata& metadata, std::span<const NamedTensor> weights) {
  std::map<std::string, std::string> names;
  for (const NamedTensor& weight : weights) names[weight.name] = weight.name;
  if (!metadata.contains(kOtherNamesKey)) return names;
  const JsonDocument others = checked_json(metadata, kOtherNamesKey);
  for (const auto& [name, stored_as] : others.root().members()) names.emplace(name, stored_as.string());
  return names;
}

/// Also packs the narrow weights.
JsonText write_quantization(const QuantizationRecord& record, std::vector<PendingTensor>& weights) {
  JsonText nibbles = JsonText::object();
  for (PendingTensor& weight : weights) {
    if (!record.narrow.contains(weight.name)) continue;
    const int bits = record.narrow.at(weight.name);
    const int64_t count = element_count(weight.shape);
    nibbles.set(weight.name, JsonText::object()
                                 .set("dtype", name_of(weight.dtype))
                                 .set("shape", JsonText::array(weight.shape))
                                 .set("bits", bits));
    weight = {weight.name,
              DType::kU8,
              {ceil_quotient(count, 2) + (bits == 5 ? ceil_quotient(count, 8) : 0)},
              [make = weight.make, bits] { return bits == 5 ? packed_five_bits(make()) : packed_nibbles(make()); }};
  }
  const auto recipe_json = [](const QuantizationRecord::Recipe& recipe) {
    return JsonText::object()
        .set("graph", recipe.graph)
        .set("names", JsonText::array(recipe.names))
        .set("searched_bits", recipe.searched_bits);
  };
  return JsonText::object()
      .set("recipes", JsonText::array(record.recipes, recipe_json))
      .set("frozen", JsonText::array(record.frozen))
      .set("nibbles", nibbles)
      .set("sealed", JsonText::array(record.sealed));
}

/// Also moves the elements of the narrow weights to `narrow`.
QuantizationRecord read_quantization(Metadata& metadata, std::vector<NamedTensor>& weights, NarrowWeights& narrow) {
  const JsonDocument document = checked_json(metadata, kQuantizationKey);
  const auto bits_in = [](const Json& field, int otherwise) {
    return field.is_null() ? otherwise : static_cast<int>(field.integer());
  };
  QuantizationRecord record;
  for (const Json recipe : document.root()["recipes"].items()) {
    record.recipes.push_back({recipe["graph"].string(), {}, bits_in(recipe["searched_bits"], 0)});
    for (const Json name : recipe["names"].items()) record.recipes.back().names.push_back(name.string());
  }
  for (const Json name : document.root()["sealed"].items()) record.sealed.insert(name.string());
  for (const Json name : document.root()["frozen"].items()) record.frozen.insert(name.string());
  for (NamedTensor& weight : weights) {
    const Json type = document.root()["nibbles"][weight.name];
    if (type.is_null()) continue;
    const int bits = bits_in(type["bits"], 4);
    const DType dtype = bits == 5 ? DType::kU8 : dtype_named(type["dtype"].string()).value_or(DType::kBool);
    const NarrowTensor& own = narrow[weight.name] = {weight.tensor, bits, dtype, type["shape"].integers()};
    weight.tensor = Tensor::filled({dtype, 0}, own.shape);
  }
  return record;
}

JsonText reference_json(const WeightReference& reference) {
  return JsonText::object()
      .set("file", reference.file)
      .set("tensor", reference.tensor)
      .set("fingerprint", reference.fingerprint)
      .set("checksum", reference.checksum);
}

JsonText shape_json(const Extents& shape) { return JsonText::array(shape); }

void read_references(Metadata& metadata, EngineDescription& description) {
  const JsonDocument document = checked_json(metadata, kReferencesKey);
  for (const auto& [name, place] : document.root().members()) {
    description.references.emplace(
        name, WeightReference{place["file"].string(), place["tensor"].string(), place["fingerprint"].string(),
                              place["checksum"].string_or_empty()});
    description.weight_names.emplace(name, name);
  }
}

void read_shapes_and_state_dict(Metadata& metadata, EngineDescription& description) {
  const JsonDocument shapes = checked_json(metadata, kShapesKey);
  for (const Json shape : shapes.root().items()) description.example_shapes.push_back(shape.integers());
  const JsonDocument names = checked_json(metadata, kStateDictKey);
  for (const Json name : names.root().items()) description.state_dict_names.insert(name.string());
}

/// Removes them from the tensors.
Attachments take_attachments(std::vector<NamedTensor>& tensors) {
  Attachments attachments;
  std::erase_if(tensors, [&](const NamedTensor& stored) {
    if (!stored.name.starts_with(kAttachmentPrefix)) return false;
    attachments.emplace(stored.name.substr(kAttachmentPrefix.size()), stored.tensor.bytes().text());
    return true;
  });
  return attachments;
}

/// Before version 4 a file does not tell parameters from constants, so the names that torch.nn gives them must do.
void guess_state_dict(EngineDescription& description) {
  for (const auto& [name, stored_as] : description.weight_names) {
    const std::string_view last = std::string_view(name).substr(name.rfind('.') + 1);
    if (last == "weight" || last == "bias" || last == "running_mean" || last == "running_var") {
      description.state_dict_names.insert(name);
    }
  }
}

/// From version 3 on the version has a checksum too, so that a damaged digit is not taken for another version.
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

  EngineFile engine{{metadata[kGraphKey], metadata[kConventionKey], {}, {}, {}, {}}, {}};
  std::vector<Tensor>& samples = engine.description.sample_inputs;
  while (const Tensor* sample = find_tensor(tensors, sample_name(samples.size()))) samples.push_back(*sample);
  std::erase_if(tensors, [](const NamedTensor& tensor) { return tensor.name.starts_with(kSamplePrefix); });
  if (version >= 6) engine.description.attachments = take_attachments(tensors);
  engine.description.weight_names = read_weight_names(metadata, tensors);
  if (version >= 2) engine.description.quantization = read_quantization(metadata, tensors, engine.narrow_weights);
  if (version >= 3) read_references(metadata, engine.description);
  version >= 4 ? read_shapes_and_state_dict(metadata, engine.description) : guess_state_dict(engine.description);
  engine.weights = std::move(tensors);
  return engine;
}

std::set<std::string> attachment_names(const std::string& path) {
  std::set<std::string> names;
  try {
    Safetensors stored = read_safetensors(Bytes::map_file(path));
    for (const auto& attachment : take_attachments(stored.tensors)) names.insert(attachment.first);
  } catch (const Error&) {
    return {};
  }
  return names;
}

void write_engine_file(OutputFile& file, const EngineDescription& description, std::vector<PendingTensor> weights) {
  Metadata metadata = {{kVersionKey, std::to_string(kVersion)},
                       {kGraphKey, description.graph},
                       {kConventionKey, description.calling_convention},
                       {kOtherNamesKey, other_names_json(description.weight_names).str()},
                       {kQuantizationKey, write_quantization(description.quantization, weights).str()},
                       {kReferencesKey, JsonText::object(description.references, reference_json).str()},
                       {kShapesKey, JsonText::array(description.example_shapes, shape_json).str()},
                       {kStateDictKey, JsonText::array(description.state_dict_names).str()}};
  for (const auto& [key, text] : Metadata(metadata)) metadata[checksum_key(key)] = checksum(Bytes::copy_of(text));

  std::vector<PendingTensor> tensors = std::move(weights);
  for (const PendingTensor& weight : tensors) {
    if (weight.name.starts_with(kSamplePrefix) || weight.name.starts_with(kAttachmentPrefix) ||
        metadata.contains(weight.name)) {
      fail("engine files reserve the name {}; rename that weight", in_quotes(weight.name));
    }
  }
  for (size_t i = 0; i < description.sample_inputs.size(); ++i) {
    tensors.push_back(PendingTensor::of({sample_name(i), description.sample_inputs[i]}));
  }
  for (const auto& [name, text] : description.attachments) {
    const Tensor bytes(DType::kU8, {std::ssize(text)}, Bytes::copy_of(text));
    tensors.push_back(PendingTensor::of({std::string(kAttachmentPrefix) + name, bytes}));
  }
  for (PendingTensor& tensor : tensors) {
    std::string& recorded = metadata[checksum_key(tensor.name)] = checksum({});  // holds the place of the real one
    tensor.make = [&recorded, make = std::move(tensor.make)] {
      Tensor dense = make().dense();
      recorded = checksum(dense.bytes());
      return dense;
    };
  }
  write_safetensors(file, std::move(tensors), [&] { return metadata; });
}

}  // namespace lowbeam::formats
