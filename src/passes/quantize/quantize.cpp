#include "passes/quantize/quantize.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "ir/quantization.h"
#include "passes/quantize/dequantized.h"
#include "passes/rewrite.h"
#include "passes/simplify/simplify.h"

namespace lowbeam::passes {
namespace {

using ir::Array;
using ir::Axes;

/// This many 4-bit weights share a scale and a zero point, which adds 0.75 bits per weight.
constexpr int64_t kGroupSize = 32;

/// How a weight is used.
struct Role {
  /// The axes along which elements share a scale. Empty if the weight stays float.
  Axes depth;
  bool is_multiplied = false;
  bool is_looked_up = false;
};

/// Traces a matmul operand back through slices and permutes to a weight that is worth quantizing. Also returns the
/// weight's axis that corresponds to the operand's axis `depth`.
std::optional<std::pair<Value, int>> trace_to_weight(Value operand, int depth) {
  for (; operand.is<ir::Permute>() || operand.is<ir::Slice>(); operand = operand.input()) {
    if (const auto* permute = operand.as<ir::Permute>()) depth = permute->order[depth];
  }
  const bool suits = operand.is<ir::Weight>() && compute_type(operand.dtype()) == DType::kF32 &&
                     sym::product(operand.shape()).constant_term() >= kMinQuantizedElements;
  return suits ? std::optional(std::pair(operand, depth)) : std::nullopt;
}

bool is_dense_convolution(Value node) { return node.is<ir::Convolution>() && node.as<ir::Convolution>()->groups == 1; }

ir::PerValue<Role> find_roles(const ir::Graph& graph) {
  constexpr int64_t kMinRowLength = 32;
  ir::PerValue<Role> roles(graph);
  ir::PerValue<bool> follows_input(graph);
  for (const Value node : graph.nodes) {
    follows_input[node] =
        node.is<ir::Input>() || std::ranges::any_of(node.inputs(), [&](Value x) -> bool { return follows_input[x]; });
    if (ir::is_matmul(node.op()) || is_dense_convolution(node)) {
      const auto found = trace_to_weight(node.input(1), node.input(1).rank() - 2);
      if (!found) continue;
      Role& role = roles[found->first];
      role.depth = is_dense_convolution(node) ? ir::axes_between(1, node.rank()) : Axes{found->second};
      role.is_multiplied = true;
    } else if (node.is<ir::Gather>() && node.inputs().size() == 2 && follows_input[node.input(1)]) {
      const Value table = node.input();
      if (table.rank() != 2 || !table.is<ir::Weight>() || !trace_to_weight(table, 1)) continue;
      if (table.size(1).constant_term() < kMinRowLength) continue;
      if (!roles[table].is_multiplied) roles[table].depth = {1};
      roles[table].is_looked_up = true;
    }
  }
  return roles;
}

Array quantize_to_int8(Array weight, const Axes& depth, DType dtype) {
  const Array scale = maximum(abs(weight).max(depth) / 127, ir::kMinScale);
  const Array zero = weight.sibling(weight.builder().constant({DType::kI8, 0}, ir::Shape(weight.rank(), 1)));
  return round_trip(weight, {-127, 127, DType::kI8}, scale, zero, dtype);
}

// A bfloat16 scale is coarse, but the integers are computed from the rounded scale, and it has float32's range.
Array quantize_to_int4(Array weight, int depth, DType dtype) {
  const ir::Expr groups = sym::floor_div(weight.size(depth), kGroupSize);
  const ir::Arrays parameters =
      choose_qparams(weight.regroup(depth, 1, {groups, kGroupSize}), {depth + 1}, 15, DType::kBF16);
  return round_trip(weight, {0, 15, DType::kU8}, parameters[0].merge(depth, 2), parameters[1].merge(depth, 2), dtype);
}

/// The weight is `values * spread + centre` if it was standardized, and just `values` otherwise. `values` is the result
/// of a `Dequantize`; `spread` and `centre` are vectors along the contraction axis.
struct QuantizedWeight {
  Array values;
  std::optional<Array> spread{};
  Array centre{};

  Array restore(Array rows) const { return (rows.widened() * *spread + centre).cast(rows.dtype()); }
};

class Quantizer {
 public:
  Quantizer(const ir::Graph& graph, Scheme scheme)
      : graph_(graph), scheme_(scheme), roles_(find_roles(graph)), quantized_(graph), rebuilt_(graph) {}

  ir::Graph run() && {
    copy_requirements(graph_, b_);
    for (const Value node : graph_.nodes) {
      b_.set_origin_like(node);
      rebuilt_[node] = rebuild(node);
    }
    return std::move(b_).finish(rebuilt_.of(graph_.outputs));
  }

 private:
  Value rebuild(Value node) {
    std::vector<Value> operands = rebuilt_.of(node.inputs());
    if (!roles_[node].depth.empty()) {
      const QuantizedWeight& weight = quantized_[node] = quantize_weight({b_, b_.emit(node.op())}, roles_[node]);
      return weight.spread ? weight.restore(weight.values) : weight.values;
    }
    if (node.is<ir::Gather>() && quantized_[node.input()].spread && operands.size() == 2) {
      const QuantizedWeight& table = quantized_[node.input()];
      return table.restore({b_, b_.emit(node.op(), {table.values, operands[1]})}).reshape(node.shape());
    }
    if (!ir::is_matmul(node.op()) && !is_dense_convolution(node)) return b_.emit(node.op(), operands);
    const auto found = trace_to_weight(node.input(1), node.input(1).rank() - 2);
    if (!found) return b_.emit(node.op(), operands);

    const Value operand = node.input(1);
    const bool is_transpose = operand.is<ir::Permute>() && operand.input() == found->first;
    if (quantized_[found->first].spread && is_transpose) return multiply_table(node, operands);
    operands[0] = quantized_input(node, {b_, operands[0]});
    return b_.emit(node.op(), operands);
  }

  // x @ (values * spread + centre).T = (x * spread) @ values.T + x . centre
  Value multiply_table(Value node, const std::vector<Value>& operands) {
    const QuantizedWeight& table = quantized_[node.input(1).input()];
    // The two terms could be opposite infinities. So in a row that has an infinity, infinities become 1 or -1 and the
    // other elements 0, and the result is multiplied by infinity afterwards.
    const Array given = Array(b_, operands[0]).widened();
    const Array is_infinite = abs(given).max({-1}) == ir::kInfinity;
    const Array x = where(is_infinite, where(abs(given) == ir::kInfinity, clamp(given, -1, 1), 0), given);
    const Array magnitude = where(is_infinite, ir::kInfinity, ir::Term(1).to_array(x));

    const Array scaled = quantized_input(node, (x * table.spread.value().flatten()).cast(node.dtype()));
    const Array product = matmul(scaled, table.values.transpose()).widened();
    const Array result = (product + (x * table.centre.flatten()).sum({-1})) * magnitude;
    return (node.is<ir::Linear>() ? result + Array(b_, operands[2]).widened() : result).cast(node.dtype());
  }

  Array quantized_input(Value node, Array x) {
    if (scheme_ != Scheme::kInt8 || node.is<ir::GroupedMatMul>() || as_dequantized(b_, x)) return x;
    return node.is<ir::Convolution>() ? fake_quantize_if_finite(x, ir::axes_between(1, x.rank()))
                                      : x.sibling(b_.emit(ir::RoundRows{}, {x}));
  }

  QuantizedWeight quantize_weight(Array stored, const Role& role) const {
    Array weight = stored.widened();
    QuantizedWeight quantized;
    if (is_output_projection(stored, role)) {
      quantized.centre = weight.mean({0});
      weight = weight - quantized.centre;
      const Array deviation = sqrt((weight * weight).mean({0}));
      weight = weight / quantized.spread.emplace(where(deviation > 0, deviation, 1));
    }
    const bool takes_groups = scheme_ == Scheme::kInt4Weights && role.is_multiplied && role.depth.size() == 1 &&
                              sym::mod(weight.size(role.depth[0]), kGroupSize) == 0;
    quantized.values = takes_groups ? quantize_to_int4(weight, role.depth[0], stored.dtype())
                                    : quantize_to_int8(weight, role.depth, stored.dtype());
    return quantized;
  }

  /// Whether the weight is a language model's output projection, with a row per vocabulary entry. Its input has a few
  /// huge features along which all its rows are nearly equal, and quantization error there would swamp the differences
  /// between the rows. So each feature is standardized first.
  static bool is_output_projection(Array weight, const Role& role) {
    constexpr int kTall = 8;
    if (!role.is_multiplied || weight.rank() != 2 || role.depth != Axes{1}) return false;
    return role.is_looked_up || weight.size(0).constant_term() > kTall * weight.size(1).constant_term();
  }

  const ir::Graph& graph_;
  Scheme scheme_;
  ir::PerValue<Role> roles_;
  ir::PerValue<QuantizedWeight> quantized_;
  ir::PerValue<Value> rebuilt_;
  ir::Builder b_;
};

}  // namespace

Scheme scheme_named(std::string_view name) {
  if (name == "int8") return Scheme::kInt8;
  if (name == "int8-weights") return Scheme::kInt8Weights;
  if (name == "int4-weights") return Scheme::kInt4Weights;
  fail("quantize must be 'int8', 'int8-weights' or 'int4-weights', not {}", in_quotes(name));
}

ir::Graph quantize(const ir::Graph& graph, Scheme scheme) {
  const ir::Graph simplified = simplify(graph);  // a decomposed matmul hides its weight behind a broadcast
  return Quantizer(simplified, scheme).run();
}

}  // namespace lowbeam::passes
