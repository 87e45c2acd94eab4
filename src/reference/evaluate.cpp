#include "reference/evaluate.h"

#include "base/error.h"
#include "base/text.h"
#include "ir/builder.h"
#include "ir/definitions.h"
#include "ir/loops.h"
#include "ir/signature.h"
#include "reference/primitives.h"

namespace lowbeam::reference {
namespace {

class Evaluator {
 public:
  Evaluator(const ir::Graph& graph, const ir::Weights& weights, sym::Bindings sizes)
      : graph_(graph),
        weights_(weights),
        sizes_(std::move(sizes)),
        loops_(graph),
        results_(graph),
        uses_left_(ir::count_uses(graph)) {}

  void run(std::span<const Tensor> inputs, FunctionRef<void(size_t, const Tensor&)> take) && {
    ir::PerValue<std::vector<size_t>> output_indices(graph_);
    for (size_t i = 0; i < graph_.outputs.size(); ++i) output_indices[graph_.outputs[i]].push_back(i);
    for (size_t i = 0; i < inputs.size(); ++i) results_[graph_.inputs[i]] = inputs[i];
    for (const ir::Value node : loops_.body(ir::Loops::kOutside)) {
      run_node(node);
      for (const size_t index : output_indices[node]) take(index, use({node}).front());
    }
  }

 private:
  /// Returns the tensors of these values. In a graph without loops, a tensor is freed at its last use.
  std::vector<Tensor> use(const std::vector<ir::Value>& values) {
    std::vector<Tensor> tensors;
    tensors.reserve(values.size());
    for (const ir::Value value : values) {
      tensors.push_back(loops_.empty() && --uses_left_[value] == 0 ? std::move(results_[value]) : results_[value]);
    }
    return tensors;
  }

  void run_node(ir::Value node) {
    if (const auto* weight = node.as<ir::Weight>()) {
      if (!weights_.contains(weight->name)) fail("weight {} is missing", in_quotes(weight->name));
      results_[node] = weights_.at(weight->name);
    } else if (node.is<ir::BindSize>()) {
      results_[node] = use(node.inputs()).front();
      ir::SizeBinder(graph_, node).bind(results_[node].at(0).to_integer(), sizes_);
    } else if (node.is<ir::Loop>()) {
      run_loop(node);
    } else if (const auto* last = node.as<ir::Final>()) {
      results_[node] = results_[node.input().input(last->index)];
    } else if (!node.is<ir::Input>()) {
      results_[node] = evaluate_node(node, use(node.inputs()), sizes_);
    }
  }

  void run_loop(ir::Value loop) {
    const std::vector<ir::Value> carried = ir::carried_by(loop);
    for (const ir::Value value : carried) results_[value] = results_[value.input()];
    while (results_[carried.front()].at(0).to_integer() != 0) {
      for (const ir::Value node : loops_.body(loop.as<ir::Loop>()->loop)) run_node(node);
      const std::vector<Tensor> next = use(ir::next_of(loop));
      for (size_t i = 0; i < next.size(); ++i) results_[carried[i]] = next[i];
    }
  }

  const ir::Graph& graph_;
  const ir::Weights& weights_;
  sym::Bindings sizes_;
  ir::Loops loops_;
  ir::PerValue<Tensor> results_;
  ir::PerValue<int> uses_left_;
};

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
  std::vector<Tensor> outputs(graph.outputs.size());
  stream_outputs(graph, inputs, weights, [&](size_t index, const Tensor& output) { outputs[index] = output; });
  return outputs;
}

void stream_outputs(const ir::Graph& graph, std::span<const Tensor> inputs, const ir::Weights& weights,
                    FunctionRef<void(size_t, const Tensor&)> take) {
  Evaluator(graph, weights, ir::Signature(graph).bind(inputs)).run(inputs, take);
}

Tensor evaluate_node(ir::Value node, std::span<const Tensor> operands, const sym::Bindings& sizes) {
  if (ir::is_composite(node.op())) {
    Tensor result;
    Evaluator(definition_of(node), {}, sizes).run(operands, [&](size_t /*index*/, const Tensor& only) {
      result = only;
    });
    return result;
  }
  try {
    return evaluate_primitive(node, operands, sizes);
  } catch (const Error& error) {
    fail("{}: {}", node.origin().str(), error.what());
  }
}

}  // namespace lowbeam::reference
