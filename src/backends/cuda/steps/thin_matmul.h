// Matmuls that are bound by reading their weights, which lowbeam's own kernel does: those with few rows, and those of a
// mixture of experts. See `codegen/device/thin_matmul.cuh`.
#pragma once

#include "backends/cuda/codegen/kernel.h"

namespace lowbeam::cuda {

/// The sizes at which the task, a `MatMul` or a `Linear`, is best run by `lower_thin_matmul`.
Expr is_thin(const plan::Task& task);

void lower_thin_matmul(Lowering& lowering, const plan::Task& original);

/// Adds a step that widens the quantized right operand of the task's matmul, and returns a view of the result.
View widened_weights(Lowering& lowering, const plan::Task& task);

/// The residual that the task adds to this matmul, if there is one.
ir::Value residual_of(const plan::Task& task, ir::Value matmul);

}  // namespace lowbeam::cuda
