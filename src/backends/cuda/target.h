#pragma once

#include "passes/lower/legalize.h"

namespace lowbeam::cuda {

/// How much work goes to NVIDIA's libraries. A task that they refuse at one level is expanded and run at the next.
enum class Libraries : uint8_t { kAll, kPlainMatMuls, kNone };

/// The operations that the CUDA engine has kernels for, or can generate them for.
const passes::Target& target(Libraries libraries = Libraries::kAll);

}  // namespace lowbeam::cuda
