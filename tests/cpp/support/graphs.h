#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "ir/builder.h"
#include "model/options.h"
#include "support/tensors.h"

namespace lowbeam::testing {

using ir::Builder;
using ir::Graph;
using ir::Value;
using sym::Expr;
using enum DType;

inline Expr batch() { return Expr::symbol("batch", {0, 64}); }
inline Expr length() { return Expr::symbol("length", {0, 512}); }

inline Graph build(const std::function<std::vector<Value>(Builder&)>& body) {
  Builder builder;
  std::vector<Value> outputs = body(builder);
  return std::move(builder).finish(std::move(outputs));
}

/// A layer with a weight and a bias of its own.
Value linear(Builder& b, Value x, const std::string& name, int64_t columns = 12);

/// How many nodes have this name in the text form.
int count(const Graph& graph, std::string_view name);

/// The symbols take these sizes, in order of appearance.
std::vector<Tensor> random_inputs(Random& random, const Graph& graph, const Extents& sizes);
ir::Weights random_weights(Random& random, const Graph& graph);

/// Whether the reference evaluator gives the same for both, at a few sizes.
::testing::AssertionResult computes_the_same(const Graph& actual, const Graph& expected, double tolerance = 0);

/// Whether an engine gives what the reference evaluator does, at each of these sizes.
::testing::AssertionResult engine_agrees(const Graph& graph, const std::vector<Extents>& sizes, double tolerance,
                                         const CompileOptions& options);
::testing::AssertionResult engine_agrees(const Graph& graph, const std::vector<Extents>& sizes, double tolerance,
                                         int threads = 2);

}  // namespace lowbeam::testing
