// An engine's kernels report a bad index or divisor. Those of a file's consumer may not, so the file has to look.
#pragma once

#include "writers/common/bounds.h"

namespace lowbeam::writers {

/// The graph, with a requirement for each index that is not provably in range, and for each integer divisor that may
/// be zero. The faulty elements are counted before the node that reads them, the count is bound as a size, and that
/// size must be 0. So a target that checks sizes checks these too.
ir::Graph with_checks(const ir::Graph& graph, const ir::Weights& weights);

/// Drops those of the checks whose count has been worked out from the weights, and is 0.
void drop_passed_checks(ir::Graph& graph, const Bounds& bounds);

}  // namespace lowbeam::writers
