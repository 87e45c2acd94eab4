#include "tools/check/made_up_inputs.h"

#include <algorithm>
#include <optional>
#include <random>
#include <ranges>

#include "base/element.h"
#include "base/error.h"
#include "ir/signature.h"

namespace lowbeam::check {
namespace {

using ir::Value;

/// Whether its elements are those of its operands.
bool only_moves(Value node) {
  return node.is<ir::Reshape>() || node.is<ir::Permute>() || node.is<ir::Broadcast>() || node.is<ir::Slice>() ||
         node.is<ir::Concat>() || (node.is<ir::Cast>() && is_integer(node.dtype()));
}

/// For each value that serves as an index, the size of the shortest axis that it indexes.
ir::PerValue<std::optional<int64_t>> index_limits(const ir::Graph& graph, const sym::Bindings& sizes) {
  ir::PerValue<std::optional<int64_t>> limits(graph);
  const auto limit = [&](Value index, int64_t size) { limits[index] = std::min(size, limits[index].value_or(size)); };
  const auto is_known = [&](const sym::Atom* symbol) { return sizes.find(*symbol).has_value(); };
  for (const Value node : graph.nodes | std::views::reverse) {
    if (const std::optional<int64_t> own = limits[node]; own && only_moves(node)) {
      for (const Value operand : node.inputs()) limit(operand, *own);
    }
    // An index that the model picks out or replaces may have rules of its own, as the offsets of bags do. 0 suits
    // those.
    if (limits[node] && node.is<ir::Select>()) {
      for (const Value operand : node.inputs() | std::views::drop(1)) limit(operand, 1);
    }
    if (!node.is<ir::Gather>() && !node.is<ir::Scatter>()) continue;
    int axis = 0;
    for (const Value index : node.inputs() | std::views::drop(node.is<ir::Gather>() ? 1 : 2)) {
      const sym::Expr size = node.input().size(axis++);
      limit(index, std::ranges::all_of(sym::symbols_in(size), is_known) ? sizes.evaluate(size) : 1);
    }
  }
  return limits;
}

/// Binds the least positive value that the model takes, if there is one nearby.
std::optional<int64_t> bind_to_least(const ir::Graph& graph, Value binder, sym::Bindings& sizes) {
  constexpr int64_t kReach = 1024;
  const sym::Range range = sym::symbols_in(binder.as<ir::BindSize>()->symbol).front()->range;
  const ir::SizeBinder size(graph, binder);
  const int64_t least = std::min(std::max<int64_t>(1, range.min), range.max);
  for (int64_t step = 0; step < kReach && step <= range.max - least; ++step) {
    try {
      sym::Bindings tried = sizes;
      size.bind(least + step, tried);
      sizes = tried;
      return least + step;
    } catch (const Error&) {
      continue;
    }
  }
  return std::nullopt;
}

/// For each input that a size is read from, a value for it.
ir::PerValue<std::optional<int64_t>> size_values(const ir::Graph& graph, sym::Bindings& sizes) {
  ir::PerValue<std::optional<int64_t>> values(graph);
  for (const Value node : graph.nodes) {
    if (!node.is<ir::BindSize>()) continue;
    Value source = node.input();
    while (only_moves(source)) source = source.input();
    if (source.is<ir::Input>()) values[source] = bind_to_least(graph, node, sizes);
  }
  return values;
}

Tensor generated(const Tensor& like, const auto& next) {
  Tensor tensor = Tensor::uninitialized(like.dtype(), like.shape());
  with_element_type(tensor.dtype(), [&]<class T>(T /*zero*/) {
    std::generate_n(tensor.data<T>(), tensor.count(), [&] { return cast_element<T>(next()); });
  });
  return tensor;
}

}  // namespace

std::vector<Tensor> made_up_inputs(const ir::Graph& graph, std::span<const Extents> shapes) {
  std::vector<Tensor> inputs;
  for (const Value input : graph.inputs) {
    const bool is_state = inputs.size() >= shapes.size();
    inputs.push_back(
        Tensor::filled({input.dtype(), 0}, is_state ? ir::static_sizes(input.shape()) : shapes[inputs.size()]));
  }
  sym::Bindings sizes = ir::Signature(graph).sizes_of(inputs);
  const auto values = size_values(graph, sizes);
  const auto limits = index_limits(graph, sizes);

  std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed,cert-msc32-c,cert-msc51-cpp)
  inputs.resize(shapes.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value input = graph.inputs[i];
    if (is_float(input.dtype())) {
      inputs[i] = generated(inputs[i], [&] { return static_cast<float>(random() % 255 + 1) / 256; });
    } else if (const std::optional<int64_t> limit = limits[input]; limit && !values[input]) {
      const int64_t fitting = size_of(input.dtype()) < 4 ? INT8_MAX : INT32_MAX;
      const int64_t count = std::clamp<int64_t>(*limit, 1, fitting);
      inputs[i] = generated(inputs[i], [&] { return static_cast<int64_t>(random()) % count; });
    } else {
      inputs[i] = generated(inputs[i], [&] { return values[input].value_or(1); });
    }
  }
  return inputs;
}

}  // namespace lowbeam::check
