#pragma once

#include "ir/graph.h"

namespace lowbeam {

/// Returns the same weights, backed by files and not by their owner's memory. Weights in mapped files stay there. The
/// others are written to a temporary file, which is mapped and then removed, unless they are tiny in total.
ir::Weights spilled(ir::Weights weights);

}  // namespace lowbeam
