#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "engine/engine.h"
#include "formats/tensor_file.h"
#include "tools/cli/commands.h"
#include "tools/cli/inputs.h"
#include "tools/cli/progress.h"

namespace lowbeam::cli {
namespace {

std::string first_values(const Tensor& tensor) {
  constexpr int64_t kShown = 8;
  std::string text;
  for (int64_t i = 0; i < std::min(kShown, tensor.count()); ++i) {
    text += is_float(tensor.dtype()) ? fmt::format(" {:.6g}", tensor.at(i).to_double()) : " " + tensor.at(i).str();
  }
  return tensor.count() > kShown ? text + " ..." : text;
}

}  // namespace

void run(const Arguments& arguments) {
  const Compilation compiled = compiled_model(arguments, choose_target(arguments.options, kAnyEngine));
  const Model& model = compiled.model;
  OutputFiles files(model.files);
  OutputFile* file = arguments.output.empty() ? nullptr : &files.add(arguments.output);
  const std::vector<Tensor> inputs = given_inputs(model, arguments);

  Engine engine = with_progress("compiling", [&] { return Engine(compiled); });
  std::vector<Tensor> results = with_progress("running", [&] { return engine.run(inputs); });
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (model.graph.inputs[i].as<ir::Input>()->written) results.push_back(inputs[i]);
  }
  const std::vector<std::string> names = arguments.names_outputs ? model.output_names() : ir::output_names(model.graph);
  const std::vector<bool> is_complex = model.complex_outputs();
  std::vector<NamedTensor> outputs;
  outputs.reserve(results.size());
  for (size_t i = 0; i < results.size(); ++i) outputs.push_back({names[i], results[i], is_complex[i]});
  if (file != nullptr) {
    formats::write_tensor_file(*file, outputs);
    files.commit();
    return;
  }
  for (const NamedTensor& output : outputs) {
    fmt::print("{}: {}{}\n", printable(output.name), output.tensor.type_str(), first_values(output.tensor));
  }
}

}  // namespace lowbeam::cli
