#pragma once

#include "aten/item.h"

namespace lowbeam::aten {

/// As PyTorch has them, so on bools they are `and` and `or`.
inline Array times(Array x, Array y) { return x.dtype() == DType::kBool ? x & y : x * y; }
inline Array plus(Array x, Array y) { return x.dtype() == DType::kBool ? x | y : x + y; }

/// Integers are rounded down.
Array floor_or_true_quotient(Array x, Array y);

}  // namespace lowbeam::aten
