#pragma once

#include "aten/item.h"

namespace lowbeam::aten {

/// PyTorch's `*` and `+`, which on bools are `and` and `or`.
inline Array times(Array x, Array y) { return x.dtype() == DType::kBool ? x & y : x * y; }
inline Array plus(Array x, Array y) { return x.dtype() == DType::kBool ? x | y : x + y; }

/// Floor division for integers, and true division for floats.
Array floor_or_true_quotient(Array x, Array y);

}  // namespace lowbeam::aten
