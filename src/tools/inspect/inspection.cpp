#include "tools/inspect/inspection.h"

#include <algorithm>

#include "base/text.h"
#include "passes/pipeline.h"
#include "passes/quantize/dequantized.h"

namespace lowbeam::inspect {
namespace {

void add_graph(Inspection& inspection, const ir::Graph& graph, const passes::Target& legal_set) {
  inspection.graph = graph;
  inspection.contract = Contract::of(graph);
  const ir::PerValue<int> uses = ir::count_uses(graph);
  for (const ir::Value input : graph.inputs) {
    inspection.inputs.push_back({input.as<ir::Input>()->name, input.type(), uses[input] == 0});
  }
  for (const ir::Value node : graph.nodes) {
    if (!ir::weight_name(node).empty()) inspection.weights.push_back({ir::weight_name(node), node.type()});
  }
  std::ranges::stable_sort(inspection.weights, std::greater(),
                           [](const ir::Weight& weight) { return weight.type.size_in_bytes().constant_term(); });
  try {
    inspection.optimized = passes::optimize(graph, legal_set);
  } catch (const ir::Obstructed& error) {
    inspection.obstacles.insert(inspection.obstacles.end(), error.obstacles.begin(), error.obstacles.end());
  }
}

}  // namespace

Inspection Inspection::of(const Compilation& compiled) {
  const Model& model = compiled.model;
  Inspection inspection{.target = std::string(compiled.target->name)};
  inspection.options = compiled.options;
  add_graph(inspection, model.graph, compiled.legal_set());
  const std::vector<std::string> names = model.output_names();
  for (size_t i = 0; i < names.size(); ++i) inspection.outputs.push_back({names[i], model.graph.outputs[i].type()});
  inspection.costs = Costs::of(model.graph);
  if ((compiled.target->kind & (kCpuEngine | kEngineFile)) == 0) return inspection;

  if (passes::has_bytes(model.graph)) inspection.layers = layers_on_cpu(compiled);
  if (compiled.options.memory_limit && inspection.obstacles.empty()) require_room_for_weights(compiled);
  return inspection;
}

Inspection Inspection::of(const ir::Obstructed& failed_import, const CompileOptions& options) {
  const Target& target = choose_target(options);
  Inspection inspection{std::string(target.name), failed_import.obstacles};
  if (const auto& remains = failed_import.remains) {
    add_graph(inspection, remains->graph, target.legal_set(remains->graph, options));
    inspection.inputs.resize(std::min(inspection.inputs.size(), remains->true_inputs));
    inspection.optimized.reset();
  }
  return inspection;
}

std::string Inspection::peak_bytes() const {
  const std::vector<sym::Expr>& formulas = costs.value().peak_bytes;
  return formulas.size() == 1 ? formulas[0].str() : "max(" + join(formulas, std::mem_fn(&sym::Expr::str)) + ")";
}

}  // namespace lowbeam::inspect
