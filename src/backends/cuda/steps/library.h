// Steps that are one call into cuBLASLt or cuDNN. Either library may refuse a problem, at some sizes or on some GPU.
#pragma once

#include "backends/cuda/codegen/kernel.h"
#include "backends/cuda/runtime/context.h"
#include "backends/cuda/steps/layouts.h"

namespace lowbeam::cuda {

/// Builds the problem for one call's operands, or returns nothing if the library cannot express it.
using ProblemOf = std::function<std::optional<Problem>(std::span<const ConcreteView> operands)>;

/// `operands` are the library's, with the result first. They must describe the same work as the views of `task`, which
/// runs as a `Fallback` whenever the library refuses.
void add_library_step(Lowering& lowering, const plan::Task& task, const std::vector<plan::View>& operands,
                      ProblemOf problem_of, sym::Expr flops);

/// Whether a library can use a view without a copy. The view already has the shape that the library wants.
using LayoutCheck = bool (*)(const plan::View&);

/// Returns the task's operand in this shape. If `accepts` rejects its layout, the task reads a dense copy instead.
plan::View operand_for_library(Lowering& lowering, plan::Task& task, ir::Value operand, const ir::Shape& shape,
                               LayoutCheck accepts);

/// Calls `lower` with the task and its result in this shape. If `accepts` rejects the result's layout, the task writes
/// to a dense temporary instead, which is then copied.
void with_result_for_library(Lowering& lowering, plan::Task task, const ir::Shape& shape, LayoutCheck accepts,
                             FunctionRef<void(plan::Task&, const plan::View&)> lower);

}  // namespace lowbeam::cuda
