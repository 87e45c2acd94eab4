// Small patterns that several rewrites look for.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace lowbeam::passes {

struct WithNumber {
  ir::Value operand;
  double number;
};

/// `operand op number`, or, for a sum or product, `number op operand`.
std::optional<WithNumber> match_with_number(ir::Value node, BinaryKind kind);

/// `operand * number`, however spelled: a division by a constant counts.
std::optional<WithNumber> match_scaling(ir::Value node);

/// The operand of a broadcast, or the value itself.
inline ir::Value unbroadcast(ir::Value value) { return value.is<ir::Broadcast>() ? value.input() : value; }

/// What is reduced, if `node` is this reduction over just the last axis; else null.
ir::Value match_row_reduction(ir::Value node, ReduceKind kind);

}  // namespace lowbeam::passes
