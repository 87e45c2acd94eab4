#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "api/engine.h"
#include "api/gpu.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/table.h"
#include "ir/text.h"

namespace lowbeam::cli {
namespace {

void print_signature(const ir::Graph& graph) {
  Table inputs;
  for (const ir::Value input : graph.inputs) inputs.push_back({input.as<ir::Input>()->name, input.type().str()});
  print_table("Inputs", inputs, "<<");

  Table sizes;
  for (const sym::Atom* symbol : ir::symbols_of(graph)) sizes.push_back({symbol->text, ir::describe(symbol->range)});
  print_table("Sizes", sizes, "<<");

  Table requirements;
  for (const auto& [condition, origin, reason] : graph.requirements) {
    requirements.push_back({condition.str(), "for " + origin.str()});
  }
  print_table("Requirements", requirements, "<<");

  const std::vector<std::string> names = ir::output_names(graph);
  Table outputs;
  for (const ir::Value output : graph.outputs) outputs.push_back({names[outputs.size()], output.type().str()});
  print_table("Outputs", outputs, "<<");
}

void print_operators(const ir::Graph& imported, const ir::Graph& optimized) {
  std::map<std::string_view, std::array<int, 2>> counts;
  for (const size_t column : {0, 1}) {
    for (const ir::Value node : (column == 0 ? imported : optimized).nodes) {
      if (!node.is<ir::Input>() && !node.is<ir::Weight>()) ++counts[ir::name_of(node.op())][column];
    }
  }
  Table rows = {{"", "imported", "optimized"}};
  for (const auto& [name, count] : counts) {
    rows.push_back({std::string(name), std::to_string(count[0]), std::to_string(count[1])});
  }
  print_table("Operators", rows, "<>>");
}

void print_layers(const std::vector<passes::Layer>& layers) {
  Table rows;
  for (const auto& [origin, arithmetic, reason] : layers) {
    rows.push_back(
        {origin.module.empty() ? origin.line : origin.module, origin.op, std::string(arithmetic), std::string(reason)});
  }
  print_table(fmt::format("Layers on the CPU: {} of {} multiply integers",
                          std::ranges::count(layers, "int8", &passes::Layer::arithmetic), layers.size()),
              rows, "<<<<");
}

void print_weights(const ir::Weights& weights) {
  constexpr size_t kListed = 5;
  std::vector<std::pair<std::string, Tensor>> largest(weights.begin(), weights.end());
  std::ranges::stable_sort(largest, std::greater(), [](const auto& weight) { return weight.second.dense_size(); });
  int64_t elements = 0;
  int64_t bytes = 0;
  Table rows;
  for (const auto& [name, tensor] : largest) {
    elements += tensor.count();
    bytes += tensor.dense_size();
    if (rows.size() < kListed) rows.push_back({name, tensor.type_str(), in_byte_units(tensor.dense_size())});
  }
  if (largest.size() > kListed) {
    rows.push_back({fmt::format("and {} more, which --ir lists", largest.size() - kListed)});
  }
  print_table(fmt::format("Weights: {}, {}, {}", counted(std::ssize(largest), "tensor"), counted(elements, "element"),
                          in_byte_units(bytes)),
              rows, "<<>");
}

}  // namespace

void inspect(const Arguments& arguments) {
  const Model model = given_model(arguments);
  if (arguments.shows_cuda) {
    fmt::print("{}", describe_gpu_plan(model));
    return;
  }
  if (arguments.shows_ir) {
    fmt::print("{}", ir::print(arguments.is_optimized ? optimize_for_cpu(model) : model.graph));
    return;
  }
  print_signature(model.graph);
  print_operators(model.graph, optimize_for_cpu(model));
  print_layers(layers_on_cpu(model));
  print_weights(model.weights);
}

}  // namespace lowbeam::cli
