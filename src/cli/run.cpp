#include <fmt/core.h>

#include <algorithm>

#include "api/engine.h"
#include "cli/commands.h"
#include "cli/inputs.h"
#include "formats/tensor_file.h"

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
  const Model model = Model::load(arguments.model);
  const std::vector<Tensor> inputs = given_inputs(model, arguments);
  ir::Signature(model.graph).bind(inputs);  // bad inputs are refused before the weights are read

  const std::vector<std::string> names = ir::output_names(model.graph);
  std::vector<NamedTensor> outputs;
  for (const Tensor& output : Engine(model, arguments.threads).run(inputs)) {
    outputs.push_back({names[outputs.size()], output});
  }
  if (!arguments.output.empty()) {
    formats::write_tensor_file(arguments.output, outputs);
    return;
  }
  for (const auto& [name, tensor] : outputs) fmt::print("{}: {}{}\n", name, tensor.type_str(), first_values(tensor));
}

}  // namespace lowbeam::cli
