// There are three containers: flat (torch 2.6 and 2.7), a folder with pickled weights (2.8), and a folder with raw
// weights (2.9 on). They are told apart by the entries present.
#include "formats/pt2.h"

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/complex.h"
#include "formats/pickle.h"
#include "formats/zip_reader.h"

namespace lowbeam::formats {
namespace {

/// Where a container keeps its parts.
struct Layout {
  std::string program;
  std::string sample_inputs;
  std::vector<std::string> pickled_weights;
  std::vector<std::string> weight_configs;
};

std::string folder_of(const std::string& entry) { return entry.substr(0, entry.rfind('/') + 1); }

/// The entry nearest the top with this file name. The root folder is named after the file as it was first saved.
std::optional<std::string> find_entry(const std::vector<std::string>& names, std::string_view file) {
  std::optional<std::string> best;
  for (const std::string& name : names) {
    if (name.substr(folder_of(name).size()) == file && (!best || name.size() < best->size())) best = name;
  }
  return best;
}

[[noreturn]] void refuse_lookalike(const std::vector<std::string>& names) {
  if (std::ranges::any_of(
          names, [](const std::string& name) { return name.find("data/aotinductor/") != std::string::npos; })) {
    fail(
        "this is an AOTInductor package, which holds compiled code and no graph; save the program with "
        "torch.export.save");
  }
  if (find_entry(names, "constants.pkl")) {
    fail("this is a TorchScript archive; export the model with torch.export.export and save it with torch.export.save");
  }
  if (find_entry(names, "data.pkl")) {
    fail(
        "this was written by torch.save and holds no graph; export the model with torch.export.export and save it with "
        "torch.export.save");
  }
  fail("this zip archive holds no exported program named 'model'; save one with torch.export.save");
}

Layout find_layout(const ZipReader& archive) {
  const std::vector<std::string> names = archive.names();
  if (const std::optional<std::string> marker = find_entry(names, "archive_format")) {
    const std::string root = folder_of(*marker);
    if (archive.contains(root + "byteorder") && archive.read(root + "byteorder").text() != "little") {
      fail("the file was saved on a big-endian machine; export it again on a little-endian one");
    }
    if (!archive.contains(root + "models/model.json")) refuse_lookalike(names);
    return {root + "models/model.json",
            root + "data/sample_inputs/model.pt",
            {root + "data/weights/model.pt", root + "data/constants/model.pt"},
            {root + "data/weights/model_weights_config.json", root + "data/constants/model_constants_config.json"}};
  }
  const std::optional<std::string> program = find_entry(names, "serialized_exported_program.json");
  if (!program) refuse_lookalike(names);
  const std::string prefix = folder_of(*program) + "serialized_";
  return {*program, prefix + "example_inputs.pt", {prefix + "state_dict.pt", prefix + "constants.pt"}, {}};
}

Extents static_integers(const std::vector<Json>& sizes) {
  Extents integers;
  for (const Json size : sizes) integers.push_back(size["as_int"].integer());
  return integers;
}

class WeightStore {
 public:
  WeightStore(ZipReader archive, const Layout& layout) : archive_(std::move(archive)) {
    for (const std::string& entry : layout.pickled_weights) {
      if (!archive_.contains(entry)) continue;
      for (const NamedTensor& saved : read_saved_tensors(archive_.read(entry))) {
        pickled_.emplace(saved.name, saved.tensor);
      }
    }
    for (const std::string& entry : layout.weight_configs) {
      if (!archive_.contains(entry)) continue;
      const JsonDocument& config = configs_.emplace_back(archive_.read(entry).text(), in_quotes(entry));
      for (const auto& [name, record] : config.root()["config"].members()) {
        limits::kNameLength.check(std::ssize(name), "the name of a weight");
        raw_.emplace(name, Raw{folder_of(entry), record});
      }
    }
  }

  Tensor find(const std::string& name) {
    if (pickled_.contains(name)) return pickled_.at(name);
    if (wrapped_.contains(name)) return wrapped_.at(name);
    if (!raw_.contains(name)) fail("its data is missing from the file");
    const auto& [folder, record] = raw_.at(name);
    if (record["use_pickle"].boolean()) fail("it is a tensor subclass or a custom object, which lowbeam cannot read");
    const Json meta = record["tensor_meta"];
    const DTypeCode code = read_recorded_tensor(meta).dtype;
    const Extents shape = static_integers(meta["sizes"].items());
    const std::string entry = folder + record["path_name"].string();
    if (payload(entry).size() == 0 && element_count(shape) != 0) {
      fail("it was saved without data, as a meta or fake tensor; give its value with --weights or weights=");
    }
    const Tensor& flat = elements(entry, code.dtype());
    const Extents strides = static_integers(meta["strides"].items());
    const int64_t offset = meta["storage_offset"]["as_int"].integer();
    return code.is_complex() ? complex_view(flat, shape, strides, offset) : flat.view(shape, strides, offset);
  }

  /// After this, `find` knows the wrapped tensors.
  std::vector<std::string> wrapped_in(const std::string& name) {
    if (const auto raw = raw_.find(name); raw != raw_.end() && raw->second.record["use_pickle"].boolean()) {
      try {
        const Bytes& pickle = payload(raw->second.folder + raw->second.record["path_name"].string());
        for (const NamedTensor& inner : read_wrapped_tensors(pickle)) {
          if (!inner.name.empty()) wrapped_.emplace(name + "." + inner.name, inner.tensor);
        }
      } catch (const Error&) {
        return {};  // `find` refuses it, if it is needed
      }
    }
    const std::string prefix = name + ".";
    std::vector<std::string> names;
    for (auto next = wrapped_.lower_bound(prefix); next != wrapped_.end() && next->first.starts_with(prefix); ++next) {
      const std::string part = next->first.substr(prefix.size(), next->first.find('.', prefix.size()) - prefix.size());
      if (names.empty() || names.back() != part) names.push_back(part);
    }
    return names;
  }

 private:
  struct Raw {
    std::string folder;
    Json record;
  };

  /// Cached, because tied weights must still share their payload if it has to be inflated.
  const Bytes& payload(const std::string& entry) {
    if (!archive_.contains(entry)) fail("its data is missing from the file");
    if (!payloads_.contains(entry)) payloads_.emplace(entry, archive_.read(entry));
    return payloads_.at(entry);
  }

  /// Cached, because the tensor is a copy if the payload is misaligned.
  const Tensor& elements(const std::string& entry, DType dtype) {
    const std::pair key(entry, dtype);
    if (!elements_.contains(key)) elements_.emplace(key, flat_tensor(dtype, payload(entry)));
    return elements_.at(key);
  }

  ZipReader archive_;
  std::vector<JsonDocument> configs_;
  std::map<std::string, Raw> raw_;
  std::map<std::string, Tensor> pickled_;
  std::map<std::string, Tensor> wrapped_;
  std::map<std::string, Bytes> payloads_;
  std::map<std::pair<std::string, DType>, Tensor> elements_;
};

std::vector<Tensor> read_sample_inputs(const ZipReader& archive, const std::string& entry) {
  const Bytes pickle = archive.contains(entry) ? archive.read(entry) : Bytes();
  std::vector<Tensor> samples;
  try {
    for (const NamedTensor& sample : read_saved_tensors(pickle)) samples.push_back(sample.tensor);
  } catch (const Error&) {
    return {};  // the model works without them, and a caller that needs them reports their absence
  }
  return samples;
}

}  // namespace

ExportedProgram read_pt2(const Bytes& file) {
  const ZipReader archive(file);
  const Layout layout = find_layout(archive);
  archive.verify();
  ExportedProgram program = read_exported_program(archive.read(layout.program).text());
  program.sample_inputs = read_sample_inputs(archive, layout.sample_inputs);
  const auto store = std::make_shared<WeightStore>(archive, layout);
  program.weight = [store](const std::string& name) { return store->find(name); };
  program.wrapped_in = [store](const std::string& name) { return store->wrapped_in(name); };
  return program;
}

}  // namespace lowbeam::formats
