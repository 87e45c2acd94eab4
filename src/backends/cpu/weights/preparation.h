#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace lowbeam::cpu {

/// Computes the outputs of a legal graph that has no inputs. Outputs that need heavy arithmetic are computed by the
/// engine, and the others by the reference evaluator, which does not copy a weight that is only rearranged.
std::vector<Tensor> run_preparation(const ir::Graph& preparation, const ir::Weights& weights, int threads);

/// Compiles any graph that has no weights and no symbolic sizes, and runs it once.
std::vector<Tensor> compute(const ir::Graph& graph, std::span<const Tensor> inputs, int threads);

}  // namespace lowbeam::cpu
