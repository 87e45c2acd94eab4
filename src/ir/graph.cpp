#include "ir/graph.h"

#include <algorithm>

#include "base/text.h"

namespace lowbeam::ir {

std::string Origin::str() const {
  std::string location = line;
  if (!module.empty()) location += (line.empty() ? "in " : ", in ") + module;
  return printable((op.empty() ? "the model" : op) + (location.empty() ? "" : " (" + location + ")"));
}

PerValue<int> count_uses(const Graph& graph) {
  PerValue<int> uses(graph);
  for (const Value node : graph.nodes) {
    for (const Value input : node.inputs()) ++uses[input];
  }
  for (const Value output : graph.outputs) ++uses[output];
  return uses;
}

Shape sizes_in(Value node) {
  if (const auto* size = node.as<SizeValue>()) return {size->size};
  if (const auto* slice = node.as<Slice>()) return joined(node.shape(), {slice->start});
  return node.shape();
}

std::string weight_name(Value node) {
  if (const auto* weight = node.as<Weight>()) return weight->name;
  return node.is<Input>() ? node.as<Input>()->buffer : "";
}

std::vector<Value> written_inputs(const Graph& graph) {
  std::vector<Value> written = graph.inputs;
  std::erase_if(written, [](Value input) { return !input.as<Input>()->written; });
  return written;
}

bool has_control(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](Value node) { return is_control(node.op()); });
}

std::vector<const sym::Atom*> symbols_of(const Graph& graph) {
  std::vector<const sym::Atom*> symbols;
  for (const Value input : graph.inputs) {
    for (const Expr size : input.shape()) {
      for (const sym::Atom* symbol : sym::symbols_in(size)) {
        if (std::ranges::count(symbols, symbol) == 0) symbols.push_back(symbol);
      }
    }
  }
  return symbols;
}

}  // namespace lowbeam::ir
