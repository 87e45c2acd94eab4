#pragma once

#include "ir/graph.h"

namespace lowbeam::passes {

/// Finds mixtures of experts in which each row gathers its expert's matrix, and multiplies by that copy. It sorts the
/// rows by expert for a `GroupedMatMul` instead. The experts' numbers must be in range, as a router's are.
ir::Graph raise_experts(const ir::Graph& graph);

}  // namespace lowbeam::passes
