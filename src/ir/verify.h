#pragma once

#include "ir/graph.h"

namespace lowbeam::ir {

/// Throws unless every node comes after its operands, has the type that `infer` gives it, has its conditions among the
/// graph's requirements, and uses only sizes that the inputs or earlier nodes determine.
void verify(const Graph& graph);

}  // namespace lowbeam::ir
