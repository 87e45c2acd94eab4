#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace lowbeam::cpu {

/// The outputs of a legal graph with no inputs. Those that take heavy arithmetic come from an engine. The others come
/// from the reference evaluator, which makes no copy of a weight that is merely rearranged.
std::vector<Tensor> run_preparation(const ir::Graph& preparation, const ir::Weights& weights, int threads);

/// Compiles any graph that has no weights and no symbolic sizes, and runs it once.
std::vector<Tensor> compute(const ir::Graph& graph, std::span<const Tensor> inputs, int threads);

}  // namespace lowbeam::cpu
