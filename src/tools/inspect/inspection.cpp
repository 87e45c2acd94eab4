#include "tools/inspect/inspection.h"

#include <algorithm>

#include "base/text.h"
#include "engine/targets.h"
#include "passes/pipeline.h"
#include "passes/quantize/dequantized.h"

namespace lowbeam::inspect {
namespace {

void lower(Inspection& inspection, const ir::Graph& graph) {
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
    inspection.optimized = passes::optimize(graph, target_named(inspection.target, graph));
  } catch (const ir::Obstructed& error) {
    inspection.obstacles.insert(inspection.obstacles.end(), error.obstacles.begin(), error.obstacles.end());
  }
}

}  // namespace

Inspection Inspection::of(const Model& model, std::string_view target) {
  Inspection inspection{.target = std::string(target), .outputs = model.graph.outputs};
  lower(inspection, model.graph);
  inspection.costs = Costs::of(model.graph);
  if (target == "cpu" && passes::has_bytes(model.graph)) inspection.layers = layers_on_cpu(model);
  return inspection;
}

Inspection Inspection::of(const ir::Obstructed& failed_import, std::string_view target) {
  Inspection inspection{std::string(target), failed_import.obstacles};
  if (const auto& remains = failed_import.remains) {
    lower(inspection, remains->graph);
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
