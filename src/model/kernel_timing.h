#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace lowbeam {

/// How one kernel did in one call.
struct KernelTiming {
  std::string kernel;
  ir::Origin origin;
  DType dtype;
  Extents shape;
  double seconds;
  /// Those of its matrix products.
  double flops;
  /// The origins of all that it has fused.
  std::vector<ir::Origin> covers{};
};

}  // namespace lowbeam
