#include "passes/quantize/precision.h"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>

#include "ir/quantization.h"
#include "passes/pipeline.h"

namespace lowbeam::passes {
namespace {

using Retyping = std::function<DType(Value node, DType dtype)>;

/// Casts a value, and clamps finite constants so that a mask's lowest float32 does not overflow to infinity.
Value converted(ir::Builder& b, Value value, DType dtype) {
  const std::optional<double> number = value.number();
  if (!number || !std::isfinite(*number) || !is_half(dtype)) return b.cast(value, dtype);
  const double limit = -Scalar::lowest(dtype).to_double();
  return b.constant({dtype, std::clamp(*number, -limit, limit)}, value.shape());
}

bool keeps_its_dtypes(Value node) {
  return node.is<ir::Bitcast>() || ir::is_vision(node.op()) || ir::is_linalg(node.op()) || ir::is_control(node.op()) ||
         ir::is_quantization(node.op()) || node.is<ir::GridSample>() || node.is<ir::Dft>() ||
         node.is<ir::FakeQuantize>();
}

/// `retyping` gives the dtype that a node uses in place of each float dtype. Operands are cast to match their users.
ir::Graph retype(const ir::Graph& graph, const Retyping& retyping, bool keeps_outputs, bool widens_weights = false) {
  ir::Builder b;
  copy_requirements(graph, b);
  ir::PerValue<Value> rebuilt(graph);
  for (const Value node : graph.nodes) {
    b.set_origin_like(node);
    const bool is_fixed = node.is<ir::Input>() || keeps_its_dtypes(node);
    const auto own = [&](DType dtype) {
      return is_fixed || !is_float(dtype) || is_float8(dtype) ? dtype : retyping(node, dtype);
    };
    std::vector<Value> operands = rebuilt.of(node.inputs());
    for (size_t i = 0; i < operands.size(); ++i) {
      const bool takes_any_float = node.is<ir::Attention>() && i == 3 && is_half(own(node.dtype()));
      if (!takes_any_float) operands[i] = converted(b, operands[i], own(node.input(i).dtype()));
    }
    ir::Op op = node.op();
    std::visit(
        [&](auto& held) {
          held.fields(held, [&]<class Attribute>(std::string_view /*name*/, Attribute& attribute) {
            if constexpr (std::is_same_v<Attribute, DType>) attribute = own(attribute);
          });
        },
        op);
    if (auto* weight = std::get_if<ir::Weight>(&op);
        weight != nullptr && (widens_weights || is_half(own(node.dtype())))) {
      weight->type.dtype = own(node.dtype());
    }
    rebuilt[node] = b.emit(op, operands);
  }
  std::vector<Value> outputs = rebuilt.of(graph.outputs);
  const size_t results = outputs.size() - ir::written_inputs(graph).size();
  for (size_t i = 0; i < outputs.size(); ++i) {
    b.set_origin_like(graph.outputs[i]);
    if (keeps_outputs || i >= results) outputs[i] = b.cast(outputs[i], graph.outputs[i].dtype());
  }
  return std::move(b).finish(outputs);
}

bool is_kept(Value node, const std::vector<std::string>& patterns) {
  return !node.inputs().empty() && std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return is_within(node.origin().module, pattern);
  });
}

/// Whether the node is a matmul or a convolution with a weight, or an embedding lookup.
bool is_layer(Value node) {
  if (node.is<ir::Gather>()) return node.input().is<ir::Weight>() && node.input().rank() == 2;
  return (ir::is_matmul(node.op()) || node.is<ir::Convolution>() || node.is<ir::ConvTranspose>()) &&
         ir::weight_beneath(node.input(1));
}

/// Finds the internals of means and norms, because a long sum can overflow half precision even if its mean does not.
/// They are the sums, the values computed only from sums, the elementwise nodes that use those values, and the nodes
/// that only compute a sum's terms.
ir::PerValue<bool> find_statistics(const ir::Graph& graph, const ir::PerValue<bool>& follows_layer) {
  const auto is_sum = [](Value node) {
    const auto* reduce = node.as<ir::Reduce>();
    const auto* pool = node.as<ir::Pool>();
    return (reduce != nullptr && reduce->kind == ReduceKind::kSum) ||
           (pool != nullptr && pool->kind == ReduceKind::kSum);
  };
  const ir::PerValue<int> uses = ir::count_uses(graph);
  ir::PerValue<bool> is_total(graph);
  ir::PerValue<bool> found(graph);
  for (const Value node : graph.nodes) {
    const bool has_total = std::ranges::any_of(node.inputs(), [&](Value x) -> bool { return is_total[x]; });
    const bool has_other =
        std::ranges::any_of(node.inputs(), [&](Value x) { return follows_layer[x] && !is_total[x]; });
    const bool applies = has_total && (ir::is_elementwise(node.op()) || ir::is_view(node.op()));
    is_total[node] = is_sum(node) || (applies && !has_other);
    found[node] = is_sum(node) || applies;
    if (is_sum(node) && ir::is_elementwise(node.input().op()) && uses[node.input()] == 1) found[node.input()] = true;
  }
  return found;
}

}  // namespace

bool is_within(const std::string& module, const std::string& pattern) {
  for (size_t end = 0; end != std::string::npos;) {
    end = module.find('.', end + 1);
    const std::string path = module.substr(0, end);
    if (path == pattern || fnmatch(pattern.c_str(), path.c_str(), 0) == 0) return true;
  }
  return false;
}

ir::Graph keep_float32(const ir::Graph& graph, const std::vector<std::string>& patterns) {
  return retype(
      graph, [&](Value node, DType dtype) { return is_kept(node, patterns) ? compute_type(dtype) : dtype; }, true);
}

ir::Graph upcast_floats(const ir::Graph& graph) {
  return retype(
      graph, [](Value /*node*/, DType dtype) { return compute_type(dtype); }, true, /*widens_weights=*/true);
}

ir::Graph downcast_floats(const ir::Graph& graph, DType half, const std::vector<std::string>& kept) {
  const ir::Graph raised = canonical(graph);  // a decomposed norm would square in half precision
  ir::PerValue<bool> follows_layer(raised);
  ir::PerValue<bool> is_downcast(raised);
  for (const Value node : raised.nodes) {
    if (ir::is_linalg(node.op())) continue;  // its factors hold indices too
    follows_layer[node] =
        is_layer(node) || std::ranges::any_of(node.inputs(), [&](Value x) -> bool { return follows_layer[x]; });
  }
  const ir::PerValue<bool> is_statistic = find_statistics(raised, follows_layer);
  for (const Value node : raised.nodes) {
    is_downcast[node] =
        (follows_layer[node] && !is_statistic[node] && !is_kept(node, kept)) || ir::weight_beneath(node);
  }
  for (const Value output : raised.outputs) is_downcast[output] = is_downcast[output] && !ir::weight_beneath(output);
  for (auto node = raised.nodes.rbegin(); node != raised.nodes.rend(); ++node) {
    const bool is_wide = !is_downcast[*node] || keeps_its_dtypes(*node);
    for (const Value input : node->inputs()) {
      if (is_wide && ir::weight_beneath(input)) is_downcast[input] = false;
    }
  }
  return retype(
      raised,
      [&](Value node, DType dtype) {
        if (is_kept(node, kept)) return compute_type(dtype);
        return is_downcast[node] && dtype == DType::kF32 ? half : dtype;
      },
      true);
}

ir::Graph in_float64(const ir::Graph& graph) {
  return retype(
      graph, [](Value /*node*/, DType /*dtype*/) { return DType::kF64; }, false);
}

}  // namespace lowbeam::passes
