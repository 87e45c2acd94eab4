// Small patterns that several rewrites look for.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace lowbeam::passes {

struct WithNumber {
  ir::Value operand;
  double number;
};

/// Matches `operand op number`, and also `number op operand` for addition and multiplication.
std::optional<WithNumber> match_with_number(ir::Value node, BinaryKind kind);

/// Matches `operand * number`, including a float division by a constant.
std::optional<WithNumber> match_scaling(ir::Value node);

/// The operand of a broadcast, or the value itself.
inline ir::Value unbroadcast(ir::Value value) { return value.is<ir::Broadcast>() ? value.input() : value; }

/// Returns the operand if `node` is this kind of reduction over only the last axis, and null otherwise.
ir::Value match_row_reduction(ir::Value node, ReduceKind kind);

}  // namespace lowbeam::passes
