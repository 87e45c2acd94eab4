#pragma once

#include "passes/lower/legalize.h"

namespace lowbeam::cpu {

/// What the CPU engine has kernels for. It has them for float32 and half precision; the composites and products of
/// other dtypes become elementwise programs.
const passes::Target& target();

}  // namespace lowbeam::cpu
