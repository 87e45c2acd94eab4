// The reference interpreter of the IR. It is slow and simple, and serves as the oracle for passes and kernels and as
// the evaluator for constant folding. Floats are computed in double and rounded once per node.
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

/// Passes each output and its index to `take` as soon as it is computed. The output is then freed like any other value,
/// so making every value an output costs no memory. A graph with loops keeps all of its values regardless.
void stream_outputs(const ir::Graph& graph, std::span<const Tensor> inputs, const ir::Weights& weights,
                    FunctionRef<void(size_t, const Tensor&)> take);

/// Evaluates one node, which must not be an input, a weight or a control node. A composite runs by its definition.
Tensor evaluate_node(ir::Value node, std::span<const Tensor> operands, const sym::Bindings& sizes = {});

}  // namespace lowbeam::reference
