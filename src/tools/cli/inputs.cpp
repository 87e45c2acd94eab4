#include "tools/cli/inputs.h"

#include <algorithm>
#include <cstdio>

#include "aten/input_order.h"
#include "base/conversion.h"
#include "base/error.h"
#include "base/text.h"
#include "formats/tensor_file.h"
#include "ir/signature.h"
#include "tools/check/made_up_inputs.h"
#include "tools/check/sizes.h"
#include "tools/cli/progress.h"

namespace lowbeam::cli {
namespace {

/// Notes are printed only once the inputs are known to fit, so that a refusal stays one line.
using Notes = std::vector<std::string>;

bool has_inputs(const Model& model, const Arguments& arguments) {
  const size_t count = ir::Signature(model.graph).caller_count();
  return !arguments.inputs.empty() || model.sample_inputs.size() == count || model.example_shapes.size() == count;
}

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

std::vector<NamedTensor> inputs_in_file(const Model& model, const std::string& path, InputFiles& files, Notes& notes) {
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

std::vector<NamedTensor> example_inputs(const Model& model, Notes& notes) {
  const ir::Signature signature(model.graph);
  std::vector<Tensor> values = model.sample_inputs;
  if (values.size() != signature.caller_count()) {
    values = check::made_up_inputs(model.graph, model.example_shapes);
    notes.emplace_back(
        "the inputs are made up, as the file has only the shapes of its example; --inputs gives real ones");
  }
  std::vector<NamedTensor> named;
  named.reserve(values.size());
  for (const Tensor& value : values) named.push_back({signature.inputs()[named.size()].name, value});
  return named;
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
std::vector<Tensor> in_dtypes_of(const ir::Signature& signature, const std::vector<Tensor>& given, Notes& notes) {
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

sym::Bindings chosen_sizes(const Model& model, const Arguments& arguments, const sym::Bindings& defaults) {
  const std::vector<const sym::Atom*> symbols = ir::symbols_of(model.graph);
  for (const auto& entry : arguments.sizes) {
    if (std::ranges::count(symbols, entry.first, &sym::Atom::text) != 0) continue;
    fail("the model has no size named {}; its sizes are {}", in_quotes(entry.first),
         symbols.empty() ? "all static" : join(symbols, [](const sym::Atom* symbol) { return symbol->text; }));
  }
  sym::Bindings sizes;
  for (const sym::Atom* symbol : symbols) {
    const std::optional<int64_t> value =
        arguments.sizes.contains(symbol->text) ? arguments.sizes.at(symbol->text) : defaults.find(*symbol);
    if (!value) fail("the model has no sample inputs, so give --size {}=NUMBER or --inputs", symbol->text);
    if (!symbol->range.contains(*value)) {
      fail("{} must be {}, not {}", symbol->text, ir::describe(symbol->range), *value);
    }
    sizes.bind(*symbol, *value);
  }
  return sizes;
}

}  // namespace

GivenWeights given_weights(const Arguments& arguments) {
  const Progress progress("reading the weights");
  GivenWeights weights = GivenWeights::from(arguments.options);
  weights.files.protect(arguments.model);
  weights.files.protect(arguments.inputs);
  return weights;
}

Model imported_model(const Arguments& arguments, const GivenWeights& weights) {
  return with_progress("reading the model", [&] { return Model::load(arguments.model, weights, arguments.options); });
}

Compilation compiled_model(const Arguments& arguments, const Target& target) {
  const Model model = imported_model(arguments, given_weights(arguments));
  return with_progress("applying the options", [&] { return compile(model, arguments.options, target); });
}

std::vector<Tensor> given_inputs(const Model& model, const Arguments& arguments) {
  if (!has_inputs(model, arguments)) {
    fail("{} holds no sample inputs that lowbeam can read; give --inputs", printable(arguments.model));
  }
  const ir::Signature signature(model.graph);
  InputFiles files = model.files;
  Notes notes;
  std::vector<NamedTensor> named =
      arguments.inputs.empty() ? example_inputs(model, notes) : inputs_in_file(model, arguments.inputs, files, notes);
  for (const NamedTensor& buffer : model.initial_state()) {
    if (find_tensor(named, buffer.name) == nullptr) named.push_back(buffer);
  }
  std::vector<Tensor> inputs = in_dtypes_of(signature, signature.arrange(named), notes);
  files.require_unchanged();
  signature.bind(inputs);
  for (const std::string& note : notes) fmt::print(stderr, "lowbeam: note: {}\n", note);
  return inputs;
}

std::vector<Tensor> resized_inputs(const Model& model, const Arguments& arguments) {
  const std::vector<Tensor> given =
      has_inputs(model, arguments) ? given_inputs(model, arguments) : std::vector<Tensor>();
  const sym::Bindings sizes =
      chosen_sizes(model, arguments, given.empty() ? sym::Bindings() : ir::Signature(model.graph).bind(given));
  return check::resized(model.graph, given, sizes);
}

}  // namespace lowbeam::cli
