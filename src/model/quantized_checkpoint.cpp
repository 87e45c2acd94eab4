#include "model/quantized_checkpoint.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "ir/indexing.h"
#include "passes/rewrite.h"
#include "passes/simplify/simplify.h"

namespace lowbeam {
namespace {

using ir::Array;
using ir::Value;

/// The model's entry for a name of the checkpoint, which may lack a prefix such as "model.".
auto find_name(const auto& by_name, const std::string& name) {
  if (by_name.contains(name)) return by_name.find(name);
  return std::ranges::find_if(by_name,
                              [&](const auto& entry) { return entry.first.substr(entry.first.find('.') + 1) == name; });
}

/// A module that was exported in its quantized form has those tensors as weights of its own.
bool is_float_in(const auto& by_name, const std::string& module) {
  const auto has = [&](const char* part) { return find_name(by_name, module + part) != by_name.end(); };
  return has(".weight") && !has(".weight_scale") && !has(".qweight");
}

/// A weight whose columns may be in another order than its inputs.
struct Dequantized {
  Array sorted;
  std::optional<Array> order{};
  /// The axis of its inputs.
  int depth = 1;
};

Dequantized add_weights(ir::Builder& b, Value weight, const formats::QuantizedMatrix& matrix, int depth,
                        ir::Weights& weights) {
  const auto add = [&](std::string_view part, const Tensor& tensor) {
    const std::string name = passes::unused_name(ir::weight_name(weight), part, weights);
    return b.weight(name, ir::type_of(weights[name] = tensor));
  };
  const int lowest = lowest_byte(matrix.integers.dtype());
  const Value zero = matrix.zero ? add("zero_point", *matrix.zero) : b.constant({matrix.integers.dtype(), 0}, {1, 1});
  const Array values(b, b.emit(ir::Dequantize{lowest, lowest + (1 << matrix.bits) - 1, weight.dtype()},
                               {add("integers", matrix.integers), add("scale", matrix.scale), zero}));
  Dequantized dequantized{.sorted = depth == 1 ? values : values.transpose(), .depth = depth};
  if (matrix.order) dequantized.order.emplace(b, add("order", *matrix.order));
  return dequantized;
}

}  // namespace

QuantizedCheckpoint::QuantizedCheckpoint(const GivenWeights& given, const WeightTypes& types) : floats_(given) {
  for (const std::string& module : formats::quantized_modules(given.tensors)) {
    if (!is_float_in(types, module)) continue;
    const auto& [name, type] = *find_name(types, module + ".weight");
    const Extents shape = ir::static_sizes(type.shape);
    const formats::QuantizedMatrix& matrix = matrices_[name] =
        formats::read_quantized_matrix(given.tensors, module, element_count(shape), given.quantizer_config);
    if (!std::ranges::is_permutation(shape, matrix.integers.shape()) || !is_float(type.dtype)) {
      fail("the weight {} is {} in the model, but is given as {}", in_quotes(name), type.str(),
           matrix.integers.type_str());
    }
    floats_.tensors.push_back({module + ".weight", Tensor::filled({type.dtype, 0}, shape)});
  }
  std::vector<formats::QuantizedMatrix*> all;
  all.reserve(matrices_.size());
  for (auto& [name, matrix] : matrices_) all.push_back(&matrix);
  formats::correct_zero_points(all, given.quantizer_config);
  for (const NamedTensor& tensor : given.tensors) {
    if (matrices_.empty() || !tensor.name.ends_with(".scales") || find_name(types, tensor.name) != types.end())
      continue;
    if (find_tensor(given.tensors, tensor.name.substr(0, tensor.name.rfind('.')) + ".qweight") != nullptr) continue;
    fail(
        "the checkpoint scales an activation by {}, which the model has no place for; quantize the float model instead",
        in_quotes(tensor.name));
  }
}

void QuantizedCheckpoint::apply(Model& model) const {
  if (matrices_.empty()) return;
  const ir::Graph graph = passes::simplify(model.graph);
  std::map<std::string, const formats::QuantizedMatrix*> by_graph_name;
  for (const auto& [name, matrix] : matrices_) by_graph_name[model.weight_names.at(name)] = &matrix;
  // GPT-2's layers are [inputs, outputs]. If one is square, only its use tells.
  ir::PerValue<bool> is_transposed(graph);
  for (const Value node : graph.nodes) {
    if (ir::is_matmul(node.op())) is_transposed[node.input(1)] = true;
  }

  ir::Builder b;
  passes::copy_requirements(graph, b);
  ir::PerValue<Value> rebuilt(graph);
  ir::PerValue<Dequantized> dequantized(graph);
  for (const Value node : graph.nodes) {
    b.set_origin_like(node);
    std::vector<Value> operands = rebuilt.of(node.inputs());
    if (node.is<ir::Weight>() && by_graph_name.contains(ir::weight_name(node))) {
      const formats::QuantizedMatrix& matrix = *by_graph_name.at(ir::weight_name(node));
      const bool is_turned =
          node.size(0) == node.size(1) ? is_transposed[node] : node.size(0) != matrix.integers.shape()[0];
      const auto& [sorted, order, depth] = dequantized[node] =
          add_weights(b, node, matrix, is_turned ? 0 : 1, model.weights);
      rebuilt[node] = order ? take(sorted, depth, order->argsort(0)) : sorted;
      continue;
    }
    if (node.is<ir::MatMul>() || node.is<ir::Linear>()) {
      // Sorting the activations in each call lets the weights stay as they are.
      const bool is_permuted = node.input(1).is<ir::Permute>();
      const auto& [sorted, order, depth] = dequantized[is_permuted ? node.input(1).input() : node.input(1)];
      if (order && depth == (is_permuted ? 1 : 0)) {
        operands[0] = take({b, operands[0]}, node.rank() - 1, *order);
        operands[1] = is_permuted ? sorted.transpose() : sorted;
      }
    }
    rebuilt[node] = b.emit(node.op(), operands);
  }
  // The float weights' names stay known, so that new values for them are refused rather than ignored.
  std::set<std::string> replaced;
  for (const auto& [name, matrix] : by_graph_name) replaced.insert(name);
  model.quantized_weights.seal(replaced);
  model.replace_graph(std::move(b).finish(rebuilt.of(graph.outputs)));
}

void QuantizedCheckpoint::refuse_others(const WeightNames& names) const {
  for (const std::string& module : formats::quantized_modules(floats_.tensors)) {
    if (!is_float_in(names, module) || matrices_.contains(find_name(names, module + ".weight")->first)) continue;
    fail(
        "the layer {} is given in a quantized form, which changes the graph; compile the whole float model with it, by "
        "weights=",
        in_quotes(module));
  }
}

}  // namespace lowbeam
