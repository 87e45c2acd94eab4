#include "tools/check/excerpt.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "aten/calling_convention.h"
#include "ir/builder.h"
#include "ir/loops.h"
#include "ir/quantization.h"
#include "ir/requirements.h"
#include "ir/signature.h"
#include "passes/rewrite.h"
#include "reference/evaluate.h"

namespace lowbeam::check {
namespace {

using ir::Value;

Model with_graph(const Model& whole, ir::Graph graph, std::vector<Tensor> samples) {
  Model part{std::move(graph), {}, "", std::move(samples)};
  part.files = whole.files;
  part.calling_convention = aten::plain_calling_convention(part.graph);
  for (const Value node : part.graph.nodes) {
    if (node.is<ir::Weight>()) part.weights.emplace(ir::weight_name(node), whole.weights.at(ir::weight_name(node)));
  }
  return part;
}

}  // namespace

Listing::Listing(const Model& model, std::span<const Tensor> inputs)
    : model_(model), inputs_(inputs.begin(), inputs.end()), is_operation_(model.graph) {
  const ir::Loops loops(model.graph);
  for (const Value node : loops.body(ir::Loops::kOutside)) {
    const bool is_given = node.is<ir::Input>() || node.is<ir::Constant>() || ir::weight_beneath(node);
    if (is_given || node.is<ir::Broadcast>() || node.is<ir::Loop>()) continue;
    is_operation_[node] = true;
    operations_.push_back(node);
  }
}

std::vector<Value> Listing::operands_of(Value operation) const {
  std::vector<Value> found;
  for (Value operand : operation.inputs()) {
    while (operand.is<ir::Broadcast>()) operand = operand.input();
    if (is_operation_[operand]) found.push_back(operand);
  }
  return found;
}

Model Listing::up_to(const std::vector<Value>& outputs) const {
  ir::Builder b;
  passes::copy_requirements(model_.graph, b);
  ir::PerValue<Value> copies(model_.graph);
  for (const Value node : model_.graph.nodes) {
    const auto* input = node.as<ir::Input>();
    copies[node] = input != nullptr ? b.input(input->name, input->type) : b.emit_from(node, copies.of(node.inputs()));
  }
  return with_graph(model_, std::move(b).finish(copies.of(outputs)), inputs_);
}

Recording::Recording(const Model& model, std::span<const Tensor> inputs)
    : Listing(model, inputs), values_(model.graph) {
  const std::vector<Tensor> values = reference::evaluate(up_to(operations_).graph, inputs, model.weights);
  for (size_t i = 0; i < values.size(); ++i) values_[operations_[i]] = values[i];
  for (size_t i = 0; i < inputs.size(); ++i) values_[model.graph.inputs[i]] = inputs[i];
}

std::optional<Model> Recording::only(const std::vector<Value>& operations) const {
  const sym::Bindings sizes = ir::Signature(model_.graph).bind(inputs_);
  ir::Builder b;
  std::vector<Tensor> samples;
  // The values' own shapes need not determine the sizes, so each gets an input that is that long.
  for (const sym::Atom* symbol : ir::symbols_of(model_.graph)) {
    b.input(symbol->text, {DType::kBool, {symbol->expr()}});
    samples.push_back(Tensor::filled({DType::kBool, false}, {sizes.find(*symbol).value()}).copy());
  }
  for (const ir::Requirement& requirement : ir::requirements_on_inputs(model_.graph)) b.require(requirement.condition);

  bool is_plain = true;
  std::map<int, Value> copies;
  const std::function<Value(Value)> copy = [&](Value node) {
    if (copies.contains(node.id())) return copies.at(node.id());
    for (const ir::Expr size : ir::sizes_in(node)) {
      for (const sym::Atom* symbol : sym::symbols_in(size)) is_plain &= sizes.find(*symbol).has_value();
    }
    const bool is_inside = std::ranges::count(operations, node) != 0;
    is_plain &= !is_inside || !ir::is_control(node.op());
    if (!is_plain || node.is<ir::Input>() || (is_operation_[node] && !is_inside)) {
      samples.push_back(values_[node]);
      return copies[node.id()] = b.input(fmt::format("value_{}", node.id()), node.type());
    }
    std::vector<Value> operands;
    for (const Value operand : node.inputs()) operands.push_back(copy(operand));
    return copies[node.id()] = b.emit_from(node, operands);
  };
  const Value output = copy(operations.back());
  return is_plain ? std::optional(with_graph(model_, std::move(b).finish({output}), samples)) : std::nullopt;
}

}  // namespace lowbeam::check
