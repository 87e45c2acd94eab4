// From lowbeam's row-major views to the terms of cuBLASLt and cuDNN. Each gives nothing for what they cannot express.
#pragma once

#include "backends/cuda/nvidia/problems.h"
#include "ir/op.h"

namespace lowbeam::cuda {

/// A view at the sizes of one call. Strides and offset count elements, from a multiple of 16 bytes.
struct ConcreteView {
  DType dtype{};
  Extents sizes;
  Extents strides;
  int64_t offset = 0;
};

/// result = left right (+ addend), each [batch, rows, columns]. A row-major matrix is its own transpose in cuBLASLt's
/// order, so that is asked for resultᵀ = rightᵀ leftᵀ: `a` is the right factor, and `b` the left.
std::optional<GemmProblem> gemm_problem(const ConcreteView& result, const ConcreteView& left, const ConcreteView& right,
                                        const std::optional<ConcreteView>& addend = std::nullopt);

/// The result, queries, keys, values and perhaps the bias, as `AttentionProblem` has them.
std::optional<AttentionProblem> attention_problem(std::span<const ConcreteView> operands, double scale, bool is_causal);

/// The result and the input are dense and channels-last, and the filters dense as [O, window..., C / groups].
std::optional<ConvolutionProblem> convolution_problem(const ir::PatchMatMul& op, const ConcreteView& result,
                                                      const ConcreteView& input);

}  // namespace lowbeam::cuda
