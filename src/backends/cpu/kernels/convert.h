#pragma once

#include "backends/cpu/kernels/kernels.h"

namespace lowbeam::cpu {

/// Copies and casts, between any strides and dtypes.
void convert(const Kernels& kernels, const Matrix& from, const Matrix& to, int64_t rows, int64_t columns);

}  // namespace lowbeam::cpu
