// The slow, plain meaning of the IR: the oracle for passes and kernels, and the evaluator for constant folding.
// Floats are computed in double and rounded once per node.
#pragma once

#include <span>
#include <vector>

#include "base/function_ref.h"
#include "base/tensor.h"
#include "ir/graph.h"
#include "sym/bindings.h"

namespace lowbeam::reference {

/// The outputs may be strided, and may share memory with inputs and weights.
std::vector<Tensor> evaluate(const ir::Graph& graph, std::span<const Tensor> inputs, const ir::Weights& weights = {});

/// Hands over each output, with its number, as soon as it is made. It is then let go like any other value, so making
/// every value an output costs no memory. A graph with loops keeps all of its values in any case.
void stream_outputs(const ir::Graph& graph, std::span<const Tensor> inputs, const ir::Weights& weights,
                    FunctionRef<void(size_t, const Tensor&)> take);

/// One node that is no input, weight or control node, given its operands. Composites run by their definitions.
Tensor evaluate_node(ir::Value node, std::span<const Tensor> operands, const sym::Bindings& sizes = {});

}  // namespace lowbeam::reference
