#pragma once

#include "ir/graph.h"

namespace lowbeam::ir {

/// Throws unless every node follows its operands, has the type that the rules give it, has its conditions among the
/// requirements, and uses only sizes that the inputs or earlier nodes determine.
void verify(const Graph& graph);

}  // namespace lowbeam::ir
