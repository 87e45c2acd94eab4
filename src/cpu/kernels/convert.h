#pragma once

#include "cpu/kernels/kernels.h"

namespace lowbeam::cpu {

/// Copies and casts, between any strides and dtypes.
void convert(const Kernels& kernels, const Matrix& from, const Matrix& to, int64_t rows, int64_t columns);

}  // namespace lowbeam::cpu
