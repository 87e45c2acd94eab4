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
  /// The FLOPs of its matmuls.
  double flops;
  /// The origins of all the nodes that are fused into it.
  std::vector<ir::Origin> covers{};
  /// Why it is not the library kernel that it was meant to be, or nothing.
  std::string fallback{};
};

}  // namespace lowbeam
