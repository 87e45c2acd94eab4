#pragma once

#include "base/tensor.h"

namespace lowbeam {

/// Whether both are floats, or neither is. A bool is the integer 0 or 1.
constexpr bool are_of_one_kind(DType a, DType b) { return is_float(a) == is_float(b); }

/// The tensor in another dtype of its kind. Floats are rounded. Throws at the first element that would lose more: an
/// integer that does not fit, or a finite float that would become infinite.
Tensor checked_cast(const Tensor& tensor, DType dtype);

}  // namespace lowbeam
