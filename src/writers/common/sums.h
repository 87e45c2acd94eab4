// Runtimes add the terms of a sum sequentially, so their rounding error grows with its length. PyTorch's does not.
#pragma once

#include <optional>

#include "passes/rewrite.h"

namespace lowbeam::writers {

/// Whether the node is a sum of floats that may have too many terms for a runtime's plain reduction.
bool is_long_sum(ir::Value node);

/// Splits a long sum into blocks, so that a fast, plain reduction does most of the work. The operand is reshaped to
/// `shape` and summed over the short `axis`. Without that axis the partial sums have the operand's rank, and are then
/// added with more precision.
struct Blocks {
  ir::Shape shape;
  int axis = 0;

  /// Returns nothing unless a block length provably divides the number of terms.
  static std::optional<Blocks> of(ir::Value sum);
};

/// For targets that accumulate in the dtype of the result, and add no bias: rewrites a reduction, a pool, a combining
/// scatter, a matmul or a convolution of a narrow dtype as one in its compute type, and adds a bias afterwards.
ir::Value accumulate_wide(passes::Rewriter& b, ir::Value node);

/// dot(x, y) -> sum(x * y), where that sum is long.
ir::Value long_dot_as_sum(passes::Rewriter& b, ir::Value node);

}  // namespace lowbeam::writers
