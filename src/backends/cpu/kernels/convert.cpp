#include "backends/cpu/kernels/convert.h"

#include <algorithm>

namespace lowbeam::cpu {

void convert(const Kernels& kernels, const Matrix& from, const Matrix& to, int64_t rows, int64_t columns) {
  if (rows == 0 || columns == 0) return;
  if (from.column_stride == 1 && to.column_stride == 1) {
    kernels.convert_dense[from.dtype][to.dtype](from, to, rows, columns);
  } else if (from.row_stride == 1 && to.column_stride == 1 && from.column_stride != 0) {
    // Transposing a short band at a time uses whole cache lines on both sides, whatever the strides.
    constexpr int64_t kBand = 64;
    for (int64_t row = 0; row < rows; row += kBand) {
      const int64_t height = std::min(kBand, rows - row);
      if (from.dtype == to.dtype && kernels.transpose[to.dtype] != nullptr) {
        kernels.transpose[to.dtype](from.from(row, 0), to.from(row, 0), height, columns);
      } else {
        kernels.convert_strided[from.dtype][to.dtype](from.from(row, 0).transposed(), to.from(row, 0).transposed(),
                                                      columns, height);
      }
    }
  } else {
    kernels.convert_strided[from.dtype][to.dtype](from, to, rows, columns);
  }
}

}  // namespace lowbeam::cpu
