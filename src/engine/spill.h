#pragma once

#include "ir/graph.h"

namespace lowbeam {

/// The same weights, no longer tied to the memory that they came in, and taking next to none. Those of mapped files
/// stay there; the others go to a temporary file that is mapped and removed, unless they are tiny in all.
ir::Weights spilled(ir::Weights weights);

}  // namespace lowbeam
