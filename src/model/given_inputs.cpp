#include "model/given_inputs.h"

#include <algorithm>
#include <filesystem>

#include "aten/input_order.h"
#include "base/conversion.h"
#include "base/error.h"
#include "base/file_names.h"
#include "base/text.h"
#include "formats/tensor_file.h"
#include "ir/signature.h"

namespace lowbeam {
namespace {

bool is_input(const ir::Signature& signature, const std::string& name) {
  return std::ranges::count(signature.inputs(), name, &ir::Input::name) != 0;
}

/// As in a call of `forward`, arrays without names are the first inputs, and the others are given by name.
void name_by_position(std::vector<NamedTensor>& tensors, const Model& model, const std::string& path) {
  const ir::Signature signature(model.graph);
  const std::span inputs = std::span(signature.inputs()).first(signature.caller_count());
  const auto is_nameless = [&](const NamedTensor& given) { return !is_input(signature, given.name); };
  const auto is_missing = [&](const std::string& name) { return find_tensor(tensors, name) == nullptr; };
  const int64_t count = std::ranges::count_if(tensors, is_nameless);
  if (count == 0) return;
  const auto refuse = [&](const std::string& reason) {
    const auto keyword = [](const ir::Input& input) { return ", " + printable(input.name) + "=..."; };
    fail("{} holds {} without a name, but {}; save them with numpy.savez(file{})", printable(path),
         counted(count, "array"), reason, join(inputs, keyword, ""));
  };
  if (count != std::ranges::count_if(inputs, is_missing, &ir::Input::name)) {
    refuse("the model takes " + counted(std::ssize(inputs), "input"));
  }
  const std::vector<std::string> order =
      aten::inputs_by_position(model.calling_convention).value_or(std::vector<std::string>());
  if (order.size() != inputs.size()) refuse("the model takes its inputs by name, and does not record their order");
  for (int64_t i = 0; i < count; ++i) {
    if (!is_missing(order[i])) refuse(in_quotes(order[i]) + " is given both by position and by name");
    const auto given = std::ranges::find(tensors, fmt::format("{}{}", formats::kNameless, i), &NamedTensor::name);
    if (given != tensors.end()) given->name = order[i];
  }
}

std::vector<NamedTensor> tensors_in_file(const Model& model, const std::string& path, InputFiles& files,
                                         InputNotes& notes) {
  const ir::Signature signature(model.graph);
  std::vector<std::string> unused;
  std::vector<NamedTensor> tensors = formats::read_input_file(path, files, [&](const std::string& name) {
    const bool is_wanted = is_input(signature, name) || name.starts_with(formats::kNameless);
    if (!is_wanted) unused.push_back(name);
    return is_wanted;
  });
  name_by_position(tensors, model, path);
  if (unused.empty()) return tensors;
  for (const ir::Input& input : std::span(signature.inputs()).first(signature.caller_count())) {
    if (find_tensor(tensors, input.name) != nullptr) continue;
    fail("input {} is missing from {}, and the model has no input named {}", in_quotes(input.name), printable(path),
         join(unused, in_quotes, " or "));
  }
  notes.push_back(fmt::format("the model has no input named {}, so the result does not depend on that",
                              join(unused, in_quotes, " or ")));
  return tensors;
}

/// NumPy's defaults are not PyTorch's, and it has no bfloat16. Any other difference is for the signature to refuse.
Tensor in_dtype_of(const ir::Input& input, const Tensor& given) {
  const DType dtype = input.type.dtype;
  if (given.dtype() == dtype || !are_of_one_kind(given.dtype(), dtype)) return given.copy();
  try {
    return checked_cast(given, dtype);
  } catch (const Error& error) {
    fail("input {} is {}, but the model was exported for {}, and {}; convert it first", in_quotes(input.name),
         name_of(given.dtype()), name_of(dtype), error.what());
  }
}

/// Copies all, since a file is mapped read-only, and may change.
std::vector<Tensor> in_dtypes_of(const ir::Signature& signature, const std::vector<Tensor>& given, InputNotes& notes) {
  std::vector<Tensor> inputs;
  for (const ir::Input& input : signature.inputs()) {
    const Tensor& tensor = given[inputs.size()];
    inputs.push_back(in_dtype_of(input, tensor));
    if (inputs.back().dtype() == tensor.dtype()) continue;
    notes.push_back(fmt::format("input {} was converted from {} to {}", in_quotes(input.name), name_of(tensor.dtype()),
                                name_of(input.type.dtype)));
  }
  return inputs;
}

}  // namespace

std::vector<Tensor> complete_inputs(const Model& model, std::vector<NamedTensor> given, InputNotes& notes) {
  const ir::Signature signature(model.graph);
  for (const NamedTensor& buffer : model.initial_state()) {
    if (find_tensor(given, buffer.name) == nullptr) given.push_back(buffer);
  }
  std::vector<Tensor> inputs = in_dtypes_of(signature, signature.arrange(given), notes);
  model.files.require_unchanged();
  signature.bind(inputs);
  return inputs;
}

std::vector<Tensor> inputs_in_file(const Model& model, const std::string& path, InputNotes& notes) {
  InputFiles files = model.files;
  std::vector<Tensor> inputs = complete_inputs(model, tensors_in_file(model, path, files, notes), notes);
  files.require_unchanged();
  return inputs;
}

std::vector<std::string> files_of_calls(const std::vector<std::string>& paths) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    std::error_code is_no_folder;
    std::set<std::string> inside;
    for (const auto& entry : std::filesystem::directory_iterator(path, is_no_folder)) {
      const std::string name = entry.path().filename();
      if (name.starts_with('.')) continue;  // such as what macOS leaves beside each file
      if (formats::is_tensor_file_name(name) || has_extension(name, ".npy")) inside.insert(entry.path());
    }
    if (!is_no_folder && inside.empty()) fail("the folder {} has no .npy, .npz or .safetensors file", printable(path));
    if (is_no_folder) inside = {path};
    files.insert(files.end(), inside.begin(), inside.end());
  }
  return files;
}

Calls read_calls(const Model& model, const std::vector<std::string>& paths, const Calls& in_memory,
                 std::string_view option) {
  const ir::Signature signature(model.graph);
  InputNotes notes;
  Calls calls;
  std::string place;
  try {
    for (const std::string& path : files_of_calls(paths)) {
      place = ", in " + printable(path);
      calls.push_back(inputs_in_file(model, path, notes));
    }
    for (size_t index = 0; index < in_memory.size(); ++index) {
      place = fmt::format("[{}]", index);
      std::vector<NamedTensor> named;
      for (const Tensor& input : in_memory[index]) named.push_back({signature.inputs().at(named.size()).name, input});
      calls.push_back(complete_inputs(model, named, notes));
    }
  } catch (const Error& error) {
    fail("{}{}: {}", option, place, error.what());
  }
  return calls;
}

}  // namespace lowbeam
