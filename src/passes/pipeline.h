#pragma once

#include "passes/legalize.h"

namespace lowbeam::passes {

/// From an imported graph to one that holds only what the target can run.
ir::Graph optimize(const ir::Graph& imported, const Target& target);

}  // namespace lowbeam::passes
