#pragma once

#include "passes/lower/legalize.h"

namespace lowbeam::cuda {

/// How much is asked of NVIDIA's libraries. What they refuse at one level is done by its definition at the next.
enum class Libraries : uint8_t { kAll, kPlainMatMuls, kNone };

/// What the CUDA engine has kernels for, or can generate them for.
const passes::Target& target(Libraries libraries = Libraries::kAll);

}  // namespace lowbeam::cuda
