#include "passes/quantize/quantize.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "ir/quantization.h"
#include "passes/quantize/dequantized.h"
#include "passes/quantize/precision.h"
#include "passes/quantize/roles.h"
#include "passes/quantize/static_convolutions.h"
#include "passes/rewrite.h"

namespace lowbeam::passes {
namespace {

using ir::Array;

/// The weight is `values * spread + centre` if it was standardized, and just `values` otherwise. `values` is the result
/// of a `Dequantize`; `spread` and `centre` are vectors along the contraction axis.
struct QuantizedWeight {
  Array values;
  std::optional<Array> spread{};
  Array centre{};
  int bits = 8;

  Array restore(Array rows) const { return (rows.widened() * *spread + centre).cast(rows.dtype()); }
};

/// The input of an output projection has a few huge features along which all its rows are nearly equal, and
/// quantization error there would swamp the differences between the rows. So each feature is standardized first.
QuantizedWeight standardized(Array weight, const Role& role) {
  if (!role.is_output_projection()) return {weight};
  const Array centre = weight.mean({0});
  const Array deviation = sqrt(((weight - centre) * (weight - centre)).mean({0}));
  const Array spread = where(deviation > 0, deviation, 1);
  return {(weight - centre) / spread, spread, centre};
}

Array int8_round_trip(Array weight, Array scale, DType dtype) {
  ir::Builder& b = weight.builder();
  const Value zero = b.constant({DType::kI8, 0}, ir::Shape(weight.rank(), 1));
  const Value integers = b.emit(ir::Quantize{-127, 127, DType::kI8}, {weight, scale, zero});
  return {b, b.emit(ir::Dequantize{.min = -127, .max = 127, .dtype = dtype, .may_be_widened = true},
                    {integers, scale, zero})};
}

// Rounding the scale to bfloat16 moves the largest weight by half a step at most.
Array in_groups_of_bytes(Array weight, int depth, DType dtype) {
  const Array groups = weight.regroup(depth, 1, {sym::floor_div(weight.size(depth), ir::kByteBlock), ir::kByteBlock});
  const Array scale = maximum(abs(groups).max({depth + 1}) / 127, ir::kMinScale);
  return int8_round_trip(weight, scale.cast(DType::kBF16).merge(depth, 2), dtype);
}

class Quantizer {
 public:
  Quantizer(const ir::Graph& graph, const Quantization& quantization, const ir::Weights& taken)
      : graph_(graph), quantization_(quantization), taken_(taken), roles_(graph), quantized_(graph), rebuilt_(graph) {
    for (Role& role : find_roles(graph)) {
      if (!quantization.exempt.contains(ir::weight_name(role.weight))) roles_[role.weight] = role;
    }
  }

  QuantizedGraph run() && {
    copy_requirements(graph_, b_);
    for (const Value node : graph_.nodes) {
      b_.set_origin_like(node);
      rebuilt_[node] = rebuild(node);
    }
    return {std::move(b_).finish(rebuilt_.of(graph_.outputs)), std::move(recipes_)};
  }

 private:
  Value rebuild(Value node) {
    std::vector<Value> operands = rebuilt_.of(node.inputs());
    if (roles_[node].weight) {
      const QuantizedWeight& weight = quantized_[node] = quantize_weight(roles_[node]);
      return weight.spread ? weight.restore(weight.values) : weight.values;
    }
    if (node.is<ir::Gather>() && quantized_[node.input()].spread && operands.size() == 2) {
      const QuantizedWeight& table = quantized_[node.input()];
      return table.restore({b_, b_.emit(node.op(), {table.values, operands[1]})}).reshape(node.shape());
    }
    if (const Value weight = multiplied_weight(node); weight && roles_[weight].weight) {
      const bool is_transpose = node.input(1).is<ir::Permute>() && node.input(1).input() == weight;
      if (quantized_[weight].spread && is_transpose) return multiply_table(node, operands);
      operands[0] = quantized_input(node, {b_, operands[0]}, quantized_[weight].bits);
    } else if (quantization_.scheme.bits == 4 && ir::is_matmul(node.op())) {
      const Value given = as_dequantized(b_, operands[1]);  // as from a GPTQ checkpoint
      if (given && ir::has_nibble_groups(given)) operands[0] = quantized_input(node, {b_, operands[0]}, 4);
    }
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

    const Array scaled = quantized_input(node, (x * table.spread.value().flatten()).cast(node.dtype()), table.bits);
    const Array product = matmul(scaled, table.values.transpose()).widened();
    const Array result = (product + (x * table.centre.flatten()).sum({-1})) * magnitude;
    return (node.is<ir::Linear>() ? result + Array(b_, operands[2]).widened() : result).cast(node.dtype());
  }

  /// `bits` is the width of the weight.
  Array quantized_input(Value node, Array x, int bits) {
    if (!quantization_.scheme.rounds_activations || node.is<ir::GroupedMatMul>() || as_dequantized(b_, x)) return x;
    if (node.is<ir::Convolution>()) return fake_quantize_if_finite(x, ir::axes_between(1, x.rank()));
    // ONNX Runtime rounds the input of a 4-bit matmul by itself.
    if (quantization_.is_for_onnx) return bits < 8 ? x : x.sibling(b_.emit(ir::RoundRows{}, {x}));
    return x.sibling(b_.emit(bits < 8 ? ir::kRoundForNibbles : ir::kRoundForBytes, {x}));
  }

  QuantizedWeight quantize_weight(const Role& role) {
    const Scheme& scheme = quantization_.scheme;
    if (scheme.bits == 4 && role.takes_groups(ir::kNibbleBlock)) {
      return search_groups(role, quantization_.sensitive.contains(ir::weight_name(role.weight)) ? 5 : 4);
    }
    QuantizedWeight quantized = standardized(Array(b_, b_.emit(role.weight.op())).widened(), role);
    // A sum that is scaled block by block anyway can afford a scale for each block of the weight too.
    const bool has_groups =
        scheme.rounds_activations && !quantization_.is_for_onnx && role.takes_groups(ir::kByteBlock);
    quantized.values = has_groups ? in_groups_of_bytes(quantized.values, role.depth[0], role.weight.dtype())
                                  : fake_quantize_int8_weight(quantized.values, role.depth, role.weight.dtype());
    return quantized;
  }

  QuantizedWeight search_groups(const Role& role, int bits) {
    const std::string source = ir::weight_name(role.weight);
    ir::Builder b;
    const QuantizedWeight floats = standardized(Array(b, b.input(source, role.weight.type())).widened(), role);
    std::vector<Value> outputs = {floats.values.move_axis(role.depth[0], -1)};
    if (floats.spread) outputs.insert(outputs.end(), {*floats.spread, floats.centre});
    Recipe& recipe = recipes_.emplace_back(Recipe{std::move(b).finish(outputs), {}, bits});

    constexpr std::array kParts = {"integers", "scale", "zero_point", "spread", "centre"};
    std::vector<Value> parts;
    for (const ir::Type& type : recipe.types()) {
      recipe.names.push_back(unused_name(source, kParts.at(parts.size()), taken_));
      parts.push_back(b_.weight(recipe.names.back(), type));
    }
    const Array values(
        b_, b_.emit(ir::Dequantize{0, (1 << bits) - 1, role.weight.dtype()}, {parts[0], parts[1], parts[2]}));
    QuantizedWeight quantized{.values = values.move_axis(-1, role.depth[0]), .bits = bits};
    if (floats.spread) quantized.spread.emplace(b_, parts[3]), quantized.centre = {b_, parts[4]};
    return quantized;
  }

  const ir::Graph& graph_;
  const Quantization& quantization_;
  const ir::Weights& taken_;
  ir::PerValue<Role> roles_;
  ir::PerValue<QuantizedWeight> quantized_;
  ir::PerValue<Value> rebuilt_;
  ir::Builder b_;
  std::vector<Recipe> recipes_;
};

}  // namespace

Scheme Scheme::named(std::string_view name) {
  if (name == "int8" || name == "int8-weights") return {8, name == "int8"};
  if (name == "int4" || name == "int4-weights") return {4, name == "int4"};
  fail("quantize must be 'int8', 'int4', 'int8-weights' or 'int4-weights', not {}", in_quotes(name));
}

bool Quantization::keeps(Value node) const {
  return std::ranges::any_of(kept_modules,
                             [&](const std::string& pattern) { return is_within(node.origin().module, pattern); });
}

Array fake_quantize_int8_weight(Array weight, const ir::Axes& depth, DType dtype) {
  return int8_round_trip(weight, maximum(abs(weight).max(depth) / 127, ir::kMinScale), dtype);
}

std::vector<QuantizedLayer> quantized_layers(const Quantization& quantization) {
  std::map<std::string, std::vector<Value>> readers;
  for (const Role& role : find_roles(quantization.graph)) {
    std::vector<Value>& own = readers[ir::weight_name(role.weight)] = role.matmuls;
    own.insert(own.end(), role.lookups.begin(), role.lookups.end());
  }
  for (const Value node : quantization.statistics.empty() ? std::vector<Value>() : static_convolutions(quantization)) {
    readers[filters_name(node)].push_back(node);
  }
  std::vector<QuantizedLayer> layers;
  layers.reserve(readers.size());
  for (const auto& [weight, own] : readers) layers.push_back({weight, own});
  std::ranges::sort(layers, {}, [](const QuantizedLayer& layer) { return layer.readers.front().id(); });
  return layers;
}

QuantizedGraph quantize(const Quantization& quantization, const ir::Weights& weights) {
  if (quantization.statistics.empty()) return Quantizer(quantization.graph, quantization, weights).run();
  const QuantizedGraph convolutions = quantize_statically(quantization, weights);
  QuantizedGraph all = Quantizer(convolutions.graph, quantization, weights).run();
  all.measured = convolutions.measured;
  return all;
}

}  // namespace lowbeam::passes
