#pragma once

#include <span>
#include <vector>

#include "base/function_ref.h"
#include "ir/graph.h"

namespace lowbeam::cpu {

/// Computes the outputs of a legal graph that has no inputs. Outputs that need heavy arithmetic are computed by the
/// engine, and the others by the reference evaluator, which does not copy a weight that is only rearranged.
std::vector<Tensor> run_preparation(const ir::Graph& preparation, const ir::Weights& weights, int threads);

/// Compiles any graph that has no weights and no symbolic sizes, and runs it once.
std::vector<Tensor> compute(const ir::Graph& graph, std::span<const Tensor> inputs, int threads);

/// Compiles any graph that writes to no input, and passes its outputs for each call to `take`.
void compute_each(const ir::Graph& graph, const ir::Weights& weights, std::span<const std::vector<Tensor>> calls,
                  int threads, FunctionRef<void(std::span<const Tensor>)> take);

}  // namespace lowbeam::cpu
