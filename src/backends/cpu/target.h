#pragma once

#include "passes/lower/legalize.h"

namespace lowbeam::cpu {

/// The operations that the CPU engine has kernels for. Those cover float32 and half precision; composites and matmuls
/// of other dtypes are lowered to elementwise programs.
const passes::Target& target();

}  // namespace lowbeam::cpu
