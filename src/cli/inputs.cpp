#include "cli/inputs.h"

#include <algorithm>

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
    named = formats::read_tensor_file(arguments.inputs);
  }
  for (const NamedTensor& buffer : model.initial_state()) {
    if (find_tensor(named, buffer.name) == nullptr) named.push_back(buffer);
  }
  std::vector<Tensor> inputs = signature.arrange(named);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (signature.inputs()[i].written) inputs[i] = inputs[i].copy();  // files are mapped read-only
  }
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
