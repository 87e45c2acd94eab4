#include "passes/lower/prepare_weights.h"

#include <algorithm>
#include <map>

#include "ir/quantization.h"
#include "passes/rewrite.h"

namespace lowbeam::passes {
namespace {

/// Results up to this size are folded however small their inputs are. That covers position tables and masks.
constexpr int64_t kSmallBytes = 1 << 18;
constexpr int64_t kMaxMultiplications = 1 << 26;

/// These nodes take no memory at run time, but would if they were stored as prepared weights.
bool is_free(Value node) { return node.is<ir::Constant>() || node.is<ir::Broadcast>(); }

bool can_fold(Value node, Folding folding) {
  // A target that kept these nodes reads the integers, or wants to see the quantizer.
  if (node.is<ir::Dequantize>() || node.is<ir::FakeQuantize>()) return false;
  const bool widens_float8 = node.is<ir::Cast>() && is_float8(node.input().dtype()) && size_of(node.dtype()) > 1;
  if (widens_float8 && ir::weight_beneath(node.input())) return false;
  return !node.is<ir::Input>() && !ir::is_control(node.op()) && ir::is_static(ir::sizes_in(node)) &&
         (folding == Folding::kAll || !is_heavy(node));
}

/// Marks what the filters of convolutions are computed from. A target that did not keep quantized filters as integers
/// has chosen floats for their speed, so they are dequantized once however large they are.
ir::PerValue<bool> find_filters(const ir::Graph& graph) {
  ir::PerValue<bool> is_filter(graph);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->is<ir::PatchMatMul>()) is_filter[node->input(1)] = true;
    if (!is_filter[*node] || node->is<ir::Dequantize>()) continue;
    for (const Value input : node->inputs()) is_filter[input] = true;
  }
  return is_filter;
}

/// For each foldable value, roughly how many bytes of weights it is computed from.
ir::PerValue<std::optional<int64_t>> find_foldable(const ir::Graph& graph, Folding folding) {
  ir::PerValue<std::optional<int64_t>> foldable(graph);
  const ir::PerValue<bool> may_grow = folding == Folding::kAll ? find_filters(graph) : ir::PerValue<bool>(graph);
  for (const Value node : graph.nodes) {
    if (!std::ranges::all_of(node.inputs(), [&](Value input) { return foldable[input].has_value(); }) ||
        !can_fold(node, folding))
      continue;
    const int64_t own = node.type().size_in_bytes().constant_term();
    int64_t beneath = node.is<ir::Weight>() ? own : 0;
    for (const Value input : node.inputs()) beneath += foldable[input].value_or(0);
    if (is_free(node) || own <= std::max(beneath * (may_grow[node] ? 4 : 1), kSmallBytes))
      foldable[node] = std::min(own, beneath);
  }
  return foldable;
}

}  // namespace

bool is_heavy(Value node) {
  if (node.is<ir::MatMul>() || node.is<ir::Linear>()) {
    return (sym::product(node.shape()) * node.input().size(-1)).constant_term() > kMaxMultiplications;
  }
  return node.is<ir::Attention>() || node.is<ir::Convolution>() || node.is<ir::PatchMatMul>() ||
         node.is<ir::GroupedMatMul>() || ir::is_linalg(node.op()) || ir::is_vision(node.op()) ||
         node.is<ir::ConvTranspose>() || node.is<ir::Recurrent>();
}

PreparedGraph prepare_weights(const ir::Graph& graph, Folding folding) {
  const ir::PerValue<std::optional<int64_t>> foldable = find_foldable(graph, folding);
  const auto is_prepared = [&](Value node) { return foldable[node] && !is_free(node); };
  ir::PerValue<bool> is_read_by_main(graph);
  for (const Value output : graph.outputs) is_read_by_main[output] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (ir::is_always_kept(node->op())) is_read_by_main[*node] = true;
    if (!is_read_by_main[*node] || is_prepared(*node)) continue;
    for (const Value input : node->inputs()) is_read_by_main[input] = true;
  }

  ir::Builder preparation;
  ir::Builder main;
  copy_requirements(graph, main);
  ir::PerValue<Value> in_preparation(graph);
  ir::PerValue<Value> in_main(graph);
  std::vector<Value> prepared;
  for (const Value node : graph.nodes) {
    preparation.set_origin_like(node);
    main.set_origin_like(node);
    if (foldable[node]) in_preparation[node] = preparation.emit(node.op(), in_preparation.of(node.inputs()));
    if (!is_read_by_main[node]) continue;
    if (is_prepared(node)) {
      in_main[node] = main.weight(std::to_string(prepared.size()), node.type());
      prepared.push_back(in_preparation[node]);
    } else {
      in_main[node] = main.emit(node.op(), in_main.of(node.inputs()));
    }
  }
  return {std::move(preparation).finish(prepared), std::move(main).finish(in_main.of(graph.outputs))};
}

ir::Graph extract_subgraph(const std::vector<Value>& outputs) {
  std::map<int, Value> needed;
  for (std::vector<Value> pending = outputs; !pending.empty();) {
    const Value node = pending.back();
    pending.pop_back();
    if (needed.emplace(node.id(), node).second)
      pending.insert(pending.end(), node.inputs().begin(), node.inputs().end());
  }
  ir::Builder b;
  const auto copies_of = [&](std::vector<Value> values) {
    for (Value& value : values) value = needed.at(value.id());
    return values;
  };
  for (auto& [id, node] : needed) node = b.emit_from(node, copies_of(node.inputs()));
  return std::move(b).finish(copies_of(outputs));
}

ir::Graph with_outputs_where(const ir::Graph& preparation, FunctionRef<bool(Value)> is_wanted) {
  std::vector<Value> outputs;
  std::ranges::copy_if(preparation.outputs, std::back_inserter(outputs), is_wanted);
  return extract_subgraph(outputs);
}

size_t prepared_index(const ir::Weight& weight) { return std::stoul(weight.name); }

std::optional<std::string> rearranged_weight(Value prepared) {
  while (prepared.is<ir::Reshape>() || prepared.is<ir::Permute>()) prepared = prepared.input();
  return prepared.is<ir::Weight>() ? std::optional(prepared.as<ir::Weight>()->name) : std::nullopt;
}

std::vector<std::string> weights_within(Value prepared) {
  while (prepared.is<ir::Reshape>() || prepared.is<ir::Permute>()) prepared = prepared.input();
  if (prepared.is<ir::Weight>()) return {prepared.as<ir::Weight>()->name};
  std::vector<std::string> names;
  if (!prepared.is<ir::Concat>()) return names;
  for (const Value part : prepared.inputs()) {
    if (const std::optional<std::string> name = rearranged_weight(part)) names.push_back(*name);
  }
  return names;
}

Tensor restore_original(const std::string& name, Value prepared, Tensor elements) {
  while (!prepared.is<ir::Weight>()) {
    size_t part = 0;
    if (const auto* permute = prepared.as<ir::Permute>()) {
      elements = elements.permuted(ir::inverse_of(permute->order));
    } else if (const auto* concat = prepared.as<ir::Concat>()) {
      const auto length = [&] { return prepared.input(part).size(concat->axis).constant_term(); };
      int64_t start = 0;
      for (; rearranged_weight(prepared.input(part)) != name; ++part) start += length();
      elements = elements.sliced(concat->axis, start, length());
    } else {
      elements = elements.reshaped(ir::static_sizes(prepared.input().shape()));
    }
    prepared = prepared.input(part);
  }
  return elements;
}

}  // namespace lowbeam::passes
