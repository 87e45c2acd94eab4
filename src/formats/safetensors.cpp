#include "formats/safetensors.h"

#include <algorithm>
#include <cstring>

#include "base/checked.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/json.h"
#include "formats/json_text.h"

namespace lowbeam::formats {
namespace {

constexpr std::array<std::string_view, kAllDTypes.size()> kDTypeNames = {
    "BOOL", "U8", "I8", "I16", "I32", "I64", "F16", "BF16", "F32", "F64", "U16", "U32", "U64", "F8_E4M3", "F8_E5M2"};
constexpr std::string_view kComplex = "C64";
constexpr std::string_view kMetadataKey = "__metadata__";

/// `room` is what the earlier tensors have left of `data`. Tensors that overlap could each be copied, without end.
Tensor read_tensor(Json record, const Bytes& data, int64_t& room) {
  const std::string type = record["dtype"].string();
  const auto found = std::ranges::find(kDTypeNames, type == kComplex ? "F32" : type);
  if (found == kDTypeNames.end()) fail("its dtype, {}, is not supported", printable(type));
  const Extents offsets = record["data_offsets"].integers();
  if (offsets.size() != 2 || offsets[0] < 0 || offsets[1] < offsets[0]) fail("its offsets are {}", bracketed(offsets));
  const Bytes bytes = data.slice(offsets[0], offsets[1] - offsets[0]);
  if (bytes.size() > room) fail("its data overlaps that of another");
  room -= bytes.size();
  Extents shape = record["shape"].integers();
  if (type == kComplex) shape.push_back(2);
  Tensor tensor(kAllDTypes[found - kDTypeNames.begin()], shape, bytes);
  if (tensor.dense_size() != bytes.size()) fail("it is {}, but has {} bytes", tensor.type_str(), bytes.size());
  return tensor;
}

/// The header has its length in front, and is padded so that the data starts on a cache line.
std::string header(const std::vector<PendingTensor>& tensors, const Metadata& metadata) {
  JsonText json = JsonText::object();
  if (!metadata.empty()) json.set(kMetadataKey, JsonText::object(metadata));
  int64_t offset = 0;
  for (const PendingTensor& tensor : tensors) {
    const int64_t end = checked_add(offset, checked_mul(element_count(tensor.shape), size_of(tensor.dtype)));
    if (tensor.name == kMetadataKey) fail("safetensors reserves the name {}; write an .npz file", kMetadataKey);
    const bool is_complex = tensor.is_complex;
    if (is_complex && tensor.dtype != DType::kF32) {
      fail("{} is complex, and safetensors has complex64 only; cast it in the model, or write an .npz file",
           tensor.name);
    }
    const std::span shape = std::span(tensor.shape).first(tensor.shape.size() - (is_complex ? 1 : 0));
    json.set(tensor.name, JsonText::object()
                              .set("dtype", is_complex ? kComplex : kDTypeNames[static_cast<size_t>(tensor.dtype)])
                              .set("shape", JsonText::array(shape))
                              .set("data_offsets", JsonText::array(std::array{offset, end})));
    offset = end;
  }
  std::string text = std::string(sizeof(int64_t), '\0') + json.str();
  text.resize(round_up(std::ssize(text), 64), ' ');
  const uint64_t length = text.size() - sizeof(length);
  std::memcpy(text.data(), &length, sizeof(length));
  return text;
}

}  // namespace

Safetensors read_safetensors(const Bytes& file) {
  limits::kFileSize.check(file.size(), "the file");
  int64_t length = 0;
  std::memcpy(&length, file.slice(0, sizeof(length)).data(), sizeof(length));
  const JsonDocument document(file.slice(sizeof(length), length).text(), "the safetensors header");
  const int64_t start = length + static_cast<int64_t>(sizeof(length));
  const Bytes data = file.slice(start, file.size() - start);

  Safetensors result;
  int64_t room = data.size();
  for (const auto& [key, value] : document.root()[kMetadataKey].members()) result.metadata.emplace(key, value.string());
  for (const auto& [name, record] : document.root().members()) {
    if (name == kMetadataKey) continue;
    try {
      result.tensors.push_back({std::string(name), read_tensor(record, data, room)});
    } catch (const Error& error) {
      fail("cannot read tensor {}: {}", in_quotes(name), error.what());
    }
  }
  return result;
}

PendingTensor PendingTensor::of(const NamedTensor& ready) {
  return {ready.name, ready.tensor.dtype(), ready.tensor.shape(), [tensor = ready.tensor] { return tensor; },
          ready.is_complex};
}

void write_safetensors(OutputFile& file, std::vector<PendingTensor> tensors,
                       const std::function<Metadata()>& metadata) {
  // The format allows no gaps, so only this order keeps every tensor aligned.
  std::ranges::stable_sort(tensors, std::greater(), [](const PendingTensor& tensor) {
    return size_of(tensor.dtype) * (tensor.is_complex ? 2 : 1);
  });
  file.write(header(tensors, metadata ? metadata() : Metadata()));
  for (const PendingTensor& pending : tensors) {
    const Tensor tensor = pending.make();
    file.write(tensor.dense().bytes().text());
    tensor.bytes().give_back_pages();
  }
  if (metadata) {
    file.seek(0);
    file.write(header(tensors, metadata()));
  }
}

}  // namespace lowbeam::formats
