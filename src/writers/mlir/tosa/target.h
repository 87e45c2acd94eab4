#pragma once

#include "passes/lower/legalize.h"

namespace lowbeam::mlir::tosa {

/// It accepts all elementwise arithmetic, which `arithmetic.h` spells out later.
passes::Target target(const ir::Graph& graph);

}  // namespace lowbeam::mlir::tosa
