#pragma once

#include "backends/cpu/kernels/matrix.h"

namespace lowbeam::cpu {

/// Adds the sum of each column to `sums`. The matrix is float32, with dense rows.
void add_column_sums(const Matrix& matrix, int64_t rows, int64_t columns, double* sums);

}  // namespace lowbeam::cpu
