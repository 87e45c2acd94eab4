#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace lowbeam::passes {

/// For each operand of a node, one of its axes, or nothing.
using OperandAxes = std::vector<std::optional<int>>;

/// Says whether the node computes each position along this axis of its result without regard to the others. If so, a
/// position needs the same position along the given axis of an operand, or all of an operand that is given none.
std::optional<OperandAxes> trace_axis(ir::Value node, int axis);

}  // namespace lowbeam::passes
