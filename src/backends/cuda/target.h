#pragma once

#include "passes/lower/legalize.h"

namespace lowbeam::cuda {

/// How much work goes to NVIDIA's libraries. A task that they refuse at one level is expanded and run at the next.
enum class Libraries : uint8_t { kAll, kPlainMatMuls, kNone };

/// The operations that the CUDA engine has kernels for, or can generate them for.
const passes::Target& target(Libraries libraries = Libraries::kAll);

/// Whether a `PatchMatMul` has one filter for each channel.
bool is_depthwise(ir::Value node);

/// Whether lowbeam's own matmul kernel, which reads 16 elements at a time, can have this right operand.
bool has_thin_depth(ir::Value right);

}  // namespace lowbeam::cuda
