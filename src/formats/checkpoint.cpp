#include "formats/checkpoint.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/error.h"
#include "base/file_names.h"
#include "base/text.h"
#include "formats/json.h"
#include "formats/tensor_file.h"

namespace lowbeam::formats {
namespace {

namespace fs = std::filesystem;

std::vector<NamedTensor> read_shards(const fs::path& index, InputFiles& files) {
  const JsonDocument document(files.map(index).text(), "the index");
  std::map<std::string, std::vector<NamedTensor>> shards;
  std::vector<NamedTensor> tensors;
  for (const auto& [name, shard] : document.root()["weight_map"].members()) {
    const std::string file = shard.string();
    if (fs::path(file).filename() != file) fail("the shard {} must lie beside its index", in_quotes(file));
    if (!shards.contains(file)) shards[file] = read_tensor_file(index.parent_path() / file, files);
    const auto tensor = std::ranges::find(shards[file], name, &NamedTensor::name);
    if (tensor == shards[file].end()) fail("the shard {} lacks {}", in_quotes(file), in_quotes(name));
    tensors.push_back(*tensor);
  }
  if (tensors.empty()) fail("it has no weight_map, so it is no index of shards");
  return tensors;
}

fs::path checkpoint_in(const fs::path& folder) {
  // In order of preference. Besides pytorch_model.bin, a Hugging Face folder has .bin files that are not checkpoints.
  for (const std::string_view ending :
       {".safetensors.index.json", ".safetensors", ".bin.index.json", "model.bin", ".pt", ".pth"}) {
    std::vector<std::string> names;
    std::error_code unreadable;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, unreadable)) {
      const std::string name = entry.path().filename();
      if (has_extension(name, ending) && !is_system_clutter(name)) names.push_back(name);
    }
    if (names.size() == 1) return folder / names[0];
    if (names.empty()) continue;
    std::ranges::sort(names);
    fail("{}: the folder holds {}; name the one to use", printable(folder.native()), join(names, in_quotes));
  }
  fail("{}: the folder holds no .safetensors file, nor a checkpoint from torch.save", printable(folder.native()));
}

}  // namespace

std::vector<NamedTensor> read_checkpoint(const std::string& path, InputFiles& files) {
  std::error_code absent;
  const fs::path file = fs::is_directory(path, absent) ? checkpoint_in(path) : fs::path(path);
  if (!has_extension(file.native(), ".json")) return read_tensor_file(file, files);
  try {
    return read_shards(file, files);
  } catch (const Error& error) {
    fail("{}: {}", printable(file.native()), error.what());
  }
}

}  // namespace lowbeam::formats
