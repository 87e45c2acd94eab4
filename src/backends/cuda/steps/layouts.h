// Translates row-major views into problems for cuBLASLt and cuDNN. Each function returns nothing for a layout that the
// library cannot express.
#pragma once

#include "backends/cuda/nvidia/problems.h"
#include "ir/op.h"

namespace lowbeam::cuda {

/// A view at the sizes of one call. Strides and offset count elements, from an address that is aligned to 16 bytes.
struct ConcreteView {
  DType dtype{};
  Extents sizes;
  Extents strides;
  int64_t offset = 0;
};

/// result = left right (+ addend), each [batch, rows, columns]. Read in cuBLASLt's column-major order, a row-major
/// matrix is its transpose. So the problem is resultᵀ = rightᵀ leftᵀ, where `a` is the right operand and `b` the left.
std::optional<GemmProblem> gemm_problem(const ConcreteView& result, const ConcreteView& left, const ConcreteView& right,
                                        const std::optional<ConcreteView>& addend = std::nullopt);

/// `operands` are the result, queries, keys and values, shaped as in `AttentionProblem`. If the six of a ragged one
/// follow, the sizes are rounded up to powers of two.
std::optional<AttentionProblem> attention_problem(std::span<const ConcreteView> operands, double scale, bool is_causal);

/// The result and the input must be dense and channels-last, and the filters dense as [O, window..., C / groups].
std::optional<ConvolutionProblem> convolution_problem(const ir::PatchMatMul& op, const ConcreteView& result,
                                                      const ConcreteView& input);

}  // namespace lowbeam::cuda
