#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace lowbeam::passes {

/// An optional axis for each operand of a node.
using OperandAxes = std::vector<std::optional<int>>;

/// Maps an axis of the node's result to the axes of its operands. Each position along it then depends only on the same
/// position along an operand's mapped axis, or on the whole of an operand that has no mapped axis. Returns `nullopt` if
/// the node does not compute those positions independently.
std::optional<OperandAxes> trace_axis(ir::Value node, int axis);

}  // namespace lowbeam::passes
