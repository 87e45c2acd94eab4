// An engine's kernels report a bad index or divisor. A runtime that loads an exported file may not, so the file must
// contain its own checks.
#pragma once

#include "writers/common/bounds.h"

namespace lowbeam::writers {

/// Adds a requirement for each index that is not provably in range, and for each integer divisor that may be zero. The
/// faulty elements are counted before the node that reads them, the count is bound as a size, and that size must be 0.
/// So a target that checks sizes checks these too.
ir::Graph with_checks(const ir::Graph& graph, const ir::Weights& weights);

/// Drops the checks whose count has been constant-folded from the weights to 0.
void drop_passed_checks(ir::Graph& graph, const Bounds& bounds);

}  // namespace lowbeam::writers
