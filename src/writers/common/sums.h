// Consumers add the terms of a sum one after another, so their error grows with its length, and PyTorch's does not.
#pragma once

#include <optional>

#include "passes/rewrite.h"

namespace lowbeam::writers {

/// Whether the node is a sum of floats that may have too many terms to be left to a consumer.
bool is_long_sum(ir::Value node);

/// A way to do most of a long sum's work plainly, and so quickly: its operand is given this shape, and summed over
/// this short axis. Without that axis, the result has the operand's rank, and is left to be summed with care.
struct Blocks {
  ir::Shape shape;
  int axis = 0;

  /// There is none unless the blocks provably come out even.
  static std::optional<Blocks> of(ir::Value sum);
};

/// dot(x, y) -> sum(x * y), where that sum is long.
ir::Value long_dot_as_sum(passes::Rewriter& b, ir::Value node);

}  // namespace lowbeam::writers
