#include "formats/tensor_file.h"

#include "base/error.h"
#include "base/text.h"
#include "formats/file_kind.h"
#include "formats/npz.h"
#include "formats/safetensors.h"

namespace lowbeam::formats {
namespace {

std::vector<NamedTensor> read_named(const Bytes& file) {
  const FileKind kind = kind_of(file.text());
  if (kind == FileKind::kZip) return read_npz(file);
  if (kind == FileKind::kSafetensors) return read_safetensors(file).tensors;
  fail("this is {}; save the tensors by name, with numpy.savez or safetensors", describe(kind));
}

std::vector<NamedTensor> read_named_or_single(const Bytes& file) {
  if (kind_of(file.text()) == FileKind::kNpy) return {{std::string(kNameless) + "0", read_npy(file)}};
  return read_named(file);
}

std::vector<NamedTensor> read_file(const std::string& path, std::vector<NamedTensor> (*read)(const Bytes&)) {
  try {
    return read(Bytes::map_file(path));
  } catch (const Error& error) {
    fail("{}: {}", printable(path), error.what());
  }
}

}  // namespace

std::vector<NamedTensor> read_tensor_file(const std::string& path) { return read_file(path, read_named); }

std::vector<NamedTensor> read_input_file(const std::string& path) { return read_file(path, read_named_or_single); }

bool is_tensor_file_name(std::string_view path) { return path.ends_with(".npz") || path.ends_with(".safetensors"); }

void write_tensor_file(const std::string& path, std::span<const NamedTensor> tensors) {
  if (path.ends_with(".npz")) {
    write_npz(path, tensors);
    return;
  }
  std::vector<PendingTensor> pending;
  for (const NamedTensor& tensor : tensors) pending.push_back(PendingTensor::of(tensor));
  write_safetensors(path, std::move(pending));
}

}  // namespace lowbeam::formats
