#include "cli/inputs.h"

#include <algorithm>
#include <cstdio>

#include "base/conversion.h"
#include "base/error.h"
#include "base/text.h"
#include "check/sizes.h"
#include "cli/progress.h"
#include "formats/checkpoint.h"
#include "formats/tensor_file.h"
#include "ir/signature.h"

namespace lowbeam::cli {
namespace {

bool has_inputs(const Model& model, const Arguments& arguments) {
  return !arguments.inputs.empty() || model.sample_inputs.size() == ir::Signature(model.graph).caller_count();
}

/// Arrays that were saved without names are the inputs in their order.
void name_by_position(std::vector<NamedTensor>& tensors, const ir::Signature& signature, const std::string& path) {
  const std::span inputs = std::span(signature.inputs()).first(signature.caller_count());
  const auto is_nameless = [&](const NamedTensor& given) {
    return given.name.starts_with(formats::kNameless) && std::ranges::count(inputs, given.name, &ir::Input::name) == 0;
  };
  if (tensors.empty() || !std::ranges::all_of(tensors, is_nameless)) return;
  if (tensors.size() != inputs.size()) {
    fail("{} holds {} without a name, but the model takes {}; save them with numpy.savez(file{})", printable(path),
         counted(std::ssize(tensors), "array"), counted(std::ssize(inputs), "input"),
         join(
             inputs, [](const ir::Input& input) { return ", " + printable(input.name) + "=..."; }, ""));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto given = std::ranges::find(tensors, fmt::format("{}{}", formats::kNameless, i), &NamedTensor::name);
    if (given != tensors.end()) given->name = inputs[i].name;
  }
}

/// NumPy's defaults are not PyTorch's, and it has no bfloat16. Any other difference is for the signature to refuse.
Tensor in_dtype_of(const ir::Input& input, const Tensor& given) {
  const DType dtype = input.type.dtype;
  if (given.dtype() == dtype || !are_of_one_kind(given.dtype(), dtype)) return given;
  try {
    return checked_cast(given, dtype);
  } catch (const Error& error) {
    fail("input {} is {}, but the model was exported for {}, and {}; convert it first", in_quotes(input.name),
         name_of(given.dtype()), name_of(dtype), error.what());
  }
}

/// The notes wait until the inputs are known to fit, so that a refusal stays one line.
std::vector<Tensor> in_dtypes_of(const ir::Signature& signature, const std::vector<Tensor>& given) {
  std::vector<Tensor> inputs;
  std::string notes;
  for (const ir::Input& input : signature.inputs()) {
    const Tensor& tensor = given[inputs.size()];
    inputs.push_back(in_dtype_of(input, tensor));
    if (inputs.back().dtype() != tensor.dtype()) {
      notes += fmt::format("lowbeam: note: input {} was converted from {} to {}\n", in_quotes(input.name),
                           name_of(tensor.dtype()), name_of(input.type.dtype));
    } else if (input.written) {
      inputs.back() = tensor.copy();  // files are mapped read-only
    }
  }
  if (!notes.empty()) signature.bind(inputs);
  std::fputs(notes.c_str(), stderr);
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

Model given_model(const Arguments& arguments) {
  const Progress progress("reading the model");
  std::vector<NamedTensor> weights;
  for (const std::string& path : arguments.weights) {
    std::ranges::move(formats::read_checkpoint(path), std::back_inserter(weights));
  }
  const Model model = Model::load(arguments.model, weights).with_precision(arguments.precision, arguments.keep_float32);
  return arguments.quantize.empty() ? model : model.quantized(arguments.quantize);
}

std::vector<Tensor> given_inputs(const Model& model, const Arguments& arguments) {
  if (!has_inputs(model, arguments)) {
    fail("{} holds no sample inputs that lowbeam can read; give --inputs", printable(arguments.model));
  }
  const ir::Signature signature(model.graph);
  std::vector<NamedTensor> named;
  if (arguments.inputs.empty()) {
    for (const Tensor& sample : model.sample_inputs) named.push_back({signature.inputs()[named.size()].name, sample});
  } else {
    named = formats::read_input_file(arguments.inputs);
    name_by_position(named, signature, arguments.inputs);
  }
  for (const NamedTensor& buffer : model.initial_state()) {
    if (find_tensor(named, buffer.name) == nullptr) named.push_back(buffer);
  }
  return in_dtypes_of(signature, signature.arrange(named));
}

std::vector<Tensor> resized_inputs(const Model& model, const Arguments& arguments) {
  const std::vector<Tensor> given =
      has_inputs(model, arguments) ? given_inputs(model, arguments) : std::vector<Tensor>();
  const sym::Bindings sizes =
      chosen_sizes(model, arguments, given.empty() ? sym::Bindings() : ir::Signature(model.graph).bind(given));
  return check::resized(model.graph, given, sizes);
}

}  // namespace lowbeam::cli
