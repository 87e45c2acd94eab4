#include "tools/cli/inputs.h"

#include <algorithm>
#include <cstdio>

#include "base/error.h"
#include "base/text.h"
#include "ir/signature.h"
#include "model/fixed_sizes.h"
#include "model/given_inputs.h"
#include "tools/check/made_up_inputs.h"
#include "tools/check/sizes.h"
#include "tools/cli/progress.h"

namespace lowbeam::cli {
namespace {

bool has_inputs(const Model& model, const Arguments& arguments) {
  const size_t count = ir::Signature(model.graph).caller_count();
  return !arguments.inputs.empty() || model.sample_inputs.size() == count || model.example_shapes.size() == count;
}

std::vector<NamedTensor> example_inputs(const Model& model, InputNotes& notes) {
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

sym::Bindings chosen_sizes(const Model& model, const Arguments& arguments, const sym::Bindings& defaults) {
  const sym::Bindings given = named_sizes(model.graph, arguments.options.sizes);
  sym::Bindings sizes;
  for (const sym::Atom* symbol : ir::symbols_of(model.graph)) {
    const std::optional<int64_t> value = given.find(*symbol) ? given.find(*symbol) : defaults.find(*symbol);
    if (!value) fail("the model has no sample inputs, so give --size {}=NUMBER or --inputs", symbol->text);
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
  return with_options(model, arguments, target);
}

Compilation with_options(const Model& model, const Arguments& arguments, const Target& target) {
  Progress progress("applying the options");
  CompileOptions options = arguments.options;
  options.on_progress = [&](const std::string& step) { progress.show(step); };
  return compile(model, options, target);
}

std::vector<Tensor> given_inputs(const Model& model, const Arguments& arguments) {
  if (!has_inputs(model, arguments)) {
    fail("{} holds no sample inputs that lowbeam can read; give --inputs", printable(arguments.model));
  }
  InputNotes notes;  // printed only once the inputs are known to fit, so that a refusal stays one line
  std::vector<Tensor> inputs = arguments.inputs.empty() ? complete_inputs(model, example_inputs(model, notes), notes)
                                                        : inputs_in_file(model, arguments.inputs, notes);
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
