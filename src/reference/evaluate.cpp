#include "reference/evaluate.h"

#include "base/error.h"
#include "base/text.h"
#include "ir/builder.h"
#include "ir/definitions.h"
#include "ir/signature.h"
#include "reference/primitives.h"

namespace lowbeam::reference {
namespace {

std::vector<Tensor> run(const ir::Graph& graph, std::span<const Tensor> inputs, const ir::Weights& weights,
                        const sym::Bindings& sizes) {
  ir::PerValue<Tensor> results(graph);
  ir::PerValue<int> uses_left = ir::count_uses(graph);
  const auto use = [&](const std::vector<ir::Value>& values) {
    std::vector<Tensor> tensors;
    tensors.reserve(values.size());
    for (const ir::Value value : values) {
      tensors.push_back(--uses_left[value] == 0 ? std::move(results[value]) : results[value]);
    }
    return tensors;
  };
  for (size_t i = 0; i < inputs.size(); ++i) results[graph.inputs[i]] = inputs[i];
  for (const ir::Value node : graph.nodes) {
    if (const auto* weight = node.as<ir::Weight>()) {
      if (!weights.contains(weight->name)) fail("weight {} is missing", in_quotes(weight->name));
      results[node] = weights.at(weight->name);
    } else if (!node.is<ir::Input>()) {
      results[node] = evaluate_node(node, use(node.inputs()), sizes);
    }
  }
  return use(graph.outputs);
}

ir::Graph definition_of(ir::Value composite) {
  ir::Builder builder;
  builder.set_origin_like(composite);
  std::vector<ir::Value> inputs;
  for (const ir::Value input : composite.inputs()) {
    inputs.push_back(builder.input(std::to_string(inputs.size()), input.type()));
  }
  const ir::Value result = ir::expand(builder, builder.emit(composite.op(), inputs));
  return std::move(builder).finish({result});
}

}  // namespace

std::vector<Tensor> evaluate(const ir::Graph& graph, std::span<const Tensor> inputs, const ir::Weights& weights) {
  return run(graph, inputs, weights, ir::Signature(graph).bind(inputs));
}

Tensor evaluate_node(ir::Value node, std::span<const Tensor> operands, const sym::Bindings& sizes) {
  if (ir::is_composite(node.op())) return run(definition_of(node), operands, {}, sizes).front();
  try {
    return evaluate_primitive(node, operands, sizes);
  } catch (const Error& error) {
    fail("{}: {}", node.origin().str(), error.what());
  }
}

}  // namespace lowbeam::reference
