// Steps that are one call into cuBLASLt or cuDNN. Either may refuse, at some sizes or on some GPU.
#pragma once

#include "backends/cuda/runtime/context.h"
#include "backends/cuda/steps/layouts.h"
#include "backends/cuda/steps/lowering.h"

namespace lowbeam::cuda {

/// Nothing if the library cannot even be asked.
using ProblemOf = std::function<std::optional<Problem>(std::span<const ConcreteView> operands)>;

/// `operands` are the library's, with the result first. They and the views of `task` describe the same work, and where
/// the library refuses, the task is done by the definitions of its nodes.
void add_library_step(Lowering& lowering, const plan::Task& task, const std::vector<plan::View>& operands,
                      ProblemOf problem_of, sym::Expr flops);

/// Says whether a library can take a view as it is, which has the shape that it wants.
using LayoutCheck = bool (*)(const plan::View&);

/// The task's operand in this shape: where it lies if that suits, and else in a dense copy, which the task then reads.
plan::View operand_for_library(Lowering& lowering, plan::Task& task, ir::Value operand, const ir::Shape& shape,
                               LayoutCheck accepts);

/// Calls `lower` with the task and its result in this shape. If that does not suit, they get a dense temporary in its
/// place, which is then copied.
void with_result_for_library(Lowering& lowering, plan::Task task, const ir::Shape& shape, LayoutCheck accepts,
                             FunctionRef<void(plan::Task&, const plan::View&)> lower);

/// Whether so many elements are a multiple of 16 bytes, at all sizes.
inline bool is_aligned(sym::Expr elements, DType dtype) { return sym::mod(elements * size_of(dtype), 16) == 0; }

}  // namespace lowbeam::cuda
