#include "formats/tensor_file.h"

#include "base/error.h"
#include "base/file_names.h"
#include "base/text.h"
#include "formats/file_kind.h"
#include "formats/npz.h"
#include "formats/pickle.h"
#include "formats/safetensors.h"
#include "formats/zip_reader.h"

namespace lowbeam::formats {
namespace {

using IsWanted = std::function<bool(const std::string&)>;

std::vector<NamedTensor> only_wanted(std::vector<NamedTensor> tensors, const IsWanted& is_wanted) {
  std::erase_if(tensors, [&](const NamedTensor& tensor) { return !is_wanted(tensor.name); });
  return tensors;
}

std::vector<NamedTensor> read_named(const Bytes& file, const IsWanted& is_wanted) {
  const FileKind kind = kind_of(file.text());
  if (kind == FileKind::kSafetensors) return only_wanted(read_safetensors(file).tensors, is_wanted);
  if (kind != FileKind::kZip) {
    fail("this is {}; save the tensors by name, with safetensors, numpy.savez or torch.save", describe(kind));
  }
  const ZipReader archive(file);
  archive.verify();
  return is_from_torch_save(archive) ? only_wanted(read_state_dict(archive), is_wanted) : read_npz(archive, is_wanted);
}

std::vector<NamedTensor> read_file(const std::string& path, InputFiles& files, const auto& read) {
  try {
    return read(files.map(path));
  } catch (const Error& error) {
    files.require_unchanged();  // report a changed file as the cause
    fail("{}: {}", printable(path), error.what());
  }
}

}  // namespace

std::vector<NamedTensor> read_tensor_file(const std::string& path, InputFiles& files) {
  return read_file(path, files, [](const Bytes& file) {
    return read_named(file, [](const std::string& /*name*/) { return true; });
  });
}

std::vector<NamedTensor> read_input_file(const std::string& path, InputFiles& files, const IsWanted& is_wanted) {
  return read_file(path, files, [&](const Bytes& file) {
    if (kind_of(file.text()) != FileKind::kNpy) return read_named(file, is_wanted);
    return only_wanted({{std::string(kNameless) + "0", read_npy(file)}}, is_wanted);
  });
}

bool is_tensor_file_name(std::string_view path) {
  return has_extension(path, ".npz") || has_extension(path, ".safetensors");
}

void write_tensor_file(OutputFile& file, std::span<const NamedTensor> tensors) {
  if (has_extension(file.path(), ".npz")) return write_npz(file, tensors);
  std::vector<PendingTensor> pending;
  for (const NamedTensor& tensor : tensors) pending.push_back(PendingTensor::of(tensor));
  write_safetensors(file, std::move(pending));
}

}  // namespace lowbeam::formats
