#include "support/graphs.h"

#include <algorithm>

#include "base/text.h"
#include "engine/engine.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "reference/evaluate.h"

namespace lowbeam::testing {

Value linear(Builder& b, Value x, const std::string& name, int64_t columns) {
  const Value weight = b.transpose(b.weight(name, {kF32, {columns, x.size(-1)}}));
  return b.emit(ir::Linear{}, {x, weight, b.weight(name + ".bias", {kF32, {columns}})});
}

int count(const Graph& graph, std::string_view name) {
  return static_cast<int>(std::ranges::count(graph.nodes, name, [](Value node) { return ir::name_of(node.op()); }));
}

std::vector<Tensor> random_inputs(Random& random, const Graph& graph, const Extents& sizes) {
  sym::Bindings bindings;
  size_t next = 0;
  for (const sym::Atom* symbol : ir::symbols_of(graph)) bindings.bind(*symbol, sizes.at(next++));
  std::vector<Tensor> inputs;
  inputs.reserve(graph.inputs.size());
  for (const Value input : graph.inputs) {
    inputs.push_back(random_tensor(random, input.dtype(), bindings.evaluate(input.shape())));
  }
  return inputs;
}

ir::Weights random_weights(Random& random, const Graph& graph) {
  ir::Weights weights;
  for (const Value node : graph.nodes) {
    if (const auto* weight = node.as<ir::Weight>()) {
      weights[weight->name] = random_tensor(random, node.dtype(), ir::static_sizes(node.shape()));
    }
  }
  return weights;
}

::testing::AssertionResult computes_the_same(const Graph& actual, const Graph& expected, double tolerance) {
  ir::verify(actual);
  Random random(1);
  const ir::Weights weights = random_weights(random, expected);
  for (const Extents& sizes : {Extents{3, 5}, Extents{1, 1}, Extents{9, 2}}) {
    const std::vector<Tensor> inputs = random_inputs(random, expected, sizes);
    auto result = are_close(reference::evaluate(actual, inputs, weights),
                            reference::evaluate(expected, inputs, weights), tolerance);
    if (!result) return result << " at sizes " << bracketed(sizes) << " of\n" << ir::print(actual);
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult engine_agrees(const Graph& graph, const std::vector<Extents>& sizes, double tolerance,
                                         int threads) {
  return engine_agrees(graph, sizes, tolerance, CompileOptions{.threads = threads});
}

::testing::AssertionResult engine_agrees(const Graph& graph, const std::vector<Extents>& sizes, double tolerance,
                                         const CompileOptions& options) {
  Random random(1);
  const Model model{graph, random_weights(random, graph), "", {}};
  Engine engine(model, options);
  for (const Extents& call : sizes) {
    const std::vector<Tensor> inputs = random_inputs(random, graph, call);
    auto result = are_close(engine.run(inputs), reference::evaluate(graph, inputs, model.weights), tolerance);
    if (!result) return result << " at sizes " << bracketed(call) << " of\n" << ir::print(graph);
  }
  return ::testing::AssertionSuccess();
}

}  // namespace lowbeam::testing
