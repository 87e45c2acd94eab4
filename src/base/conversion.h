#pragma once

#include "base/tensor.h"

namespace lowbeam {

/// Whether both are floats, or neither is. A bool is the integer 0 or 1.
constexpr bool are_of_one_kind(DType a, DType b) { return is_float(a) == is_float(b); }

/// Casts floats to another float dtype, or integers to another integer dtype. Floats are rounded. Throws at the first
/// element that overflows: an integer that does not fit, or a finite float that would become infinite.
Tensor checked_cast(const Tensor& tensor, DType dtype);

}  // namespace lowbeam
