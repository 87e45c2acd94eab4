#include "passes/quantize/split_quantizers.h"

#include <fmt/core.h>

#include <map>

#include "base/error.h"
#include "ir/quantization.h"
#include "passes/rewrite.h"

namespace lowbeam::passes {
namespace {

/// For each value that weights and constants alone determine, the largest of those weights, or null if there is none.
ir::PerValue<std::optional<Value>> find_largest_weights(const ir::Graph& graph) {
  const auto count_of = [](Value weight) { return weight ? sym::product(weight.shape()).constant_term() : -1; };
  ir::PerValue<std::optional<Value>> largest(graph);
  for (const Value node : graph.nodes) {
    if (node.is<ir::Input>() || node.is<ir::Dequantize>() || ir::is_control(node.op())) continue;
    if (!ir::is_static(ir::sizes_in(node))) continue;
    std::optional<Value> found = node.is<ir::Weight>() ? node : Value();
    for (const Value input : node.inputs()) {
      if (!largest[input]) found.reset();
      if (found && count_of(*largest[input]) > count_of(*found)) found = largest[input];
    }
    largest[node] = found;
  }
  return largest;
}

std::string_view role_of(Value reader, size_t operand) {
  constexpr std::array<std::string_view, 3> kRoles = {"integers", "scale", "zero_point"};
  return reader.is<ir::Dequantize>() ? kRoles.at(operand) : "statistic";
}

/// Builds a graph from the nodes that its outputs need, with an input for each weight.
class RecipeBuilder {
 public:
  void add(Value output, const std::string& name) {
    outputs_.push_back(copy(output));
    names_.push_back(name);
  }

  Recipe finish() && { return {std::move(b_).finish(outputs_), names_}; }

 private:
  Value copy(Value node) {
    if (const auto found = copies_.find(node.id()); found != copies_.end()) return found->second;
    std::vector<Value> operands;
    for (const Value input : node.inputs()) operands.push_back(copy(input));
    return copies_[node.id()] =
               node.is<ir::Weight>() ? b_.input(ir::weight_name(node), node.type()) : b_.emit(node.op(), operands);
  }

  ir::Builder b_;
  std::map<int, Value> copies_;
  std::vector<Value> outputs_;
  std::vector<std::string> names_;
};

}  // namespace

std::vector<ir::Type> Recipe::types() const {
  std::vector<ir::Type> types;
  types.reserve(names.size());
  for (const Value output : graph.outputs) types.push_back(output.type());
  if (searched_bits == 0) return types;
  const ir::Shape shape = types.empty() ? ir::Shape() : types[0].shape;
  if ((searched_bits != 4 && searched_bits != 5) || shape.empty() || !ir::is_static(shape) ||
      types[0].dtype != DType::kF32 || shape.back() == 0 || sym::mod(shape.back(), ir::kNibbleBlock) != 0) {
    fail("a weight cannot be rounded to {} bits in groups of {}", searched_bits, ir::kNibbleBlock);
  }
  const ir::Shape by_group = ir::joined(ir::leading(shape, 1), {sym::floor_div(shape.back(), ir::kNibbleBlock)});
  types[0].dtype = DType::kU8;
  types.insert(types.begin() + 1, {{DType::kBF16, by_group}, {DType::kU8, by_group}});
  return types;
}

std::string unused_name(const std::string& source, std::string_view part, const ir::Weights& taken) {
  std::string name = fmt::format("{}.{}", source, part);
  for (int number = 1; taken.contains(name); ++number) name = fmt::format("{}.{}_{}", source, part, number);
  return name;
}

SplitQuantizers split_quantizers(const ir::Graph& graph, const ir::Weights& taken) {
  const ir::PerValue<std::optional<Value>> largest = find_largest_weights(graph);
  const auto source_of = [&](Value node) { return largest[node].value_or(Value()); };
  ir::PerValue<bool> is_quantized(graph);
  for (const Value node : graph.nodes) {
    if (node.is<ir::Quantize>() && is_byte(node.dtype()) && source_of(node)) is_quantized[source_of(node)] = true;
  }
  const auto is_made = [&](Value node) {
    return source_of(node) && is_quantized[source_of(node)] && !ir::is_view(node.op()) && !node.is<ir::Weight>();
  };

  // Set for each value that the remaining graph reads.
  ir::PerValue<std::string_view> roles(graph);
  for (const Value output : graph.outputs) roles[output] = "output";
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if ((roles[*node].empty() && !ir::is_always_kept(node->op())) || is_made(*node)) continue;
    for (size_t i = 0; i < node->inputs().size(); ++i) {
      roles[node->input(i)] = ir::is_view(node->op()) ? roles[*node] : role_of(*node, i);
    }
  }

  ir::Builder b;
  copy_requirements(graph, b);
  ir::PerValue<Value> rebuilt(graph);
  std::map<std::string, RecipeBuilder> recipes;
  ir::Weights named = taken;
  for (const Value node : graph.nodes) {
    if (roles[node].empty() && !ir::is_always_kept(node.op())) continue;
    b.set_origin_like(node);
    if (!is_made(node)) {
      rebuilt[node] = b.emit(node.op(), rebuilt.of(node.inputs()));
      continue;
    }
    const std::string source = ir::weight_name(source_of(node));
    const std::string name = unused_name(source, roles[node], named);
    named.emplace(name, Tensor());
    recipes[source].add(node, name);
    rebuilt[node] = b.weight(name, node.type());
  }
  SplitQuantizers split{std::move(b).finish(rebuilt.of(graph.outputs)), {}};
  for (auto& [source, recipe] : recipes) split.recipes.push_back(std::move(recipe).finish());
  return split;
}

}  // namespace lowbeam::passes
