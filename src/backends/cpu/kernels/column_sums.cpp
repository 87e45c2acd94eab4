#include "backends/cpu/kernels/column_sums.h"

namespace lowbeam::cpu {
namespace {

template <int kCount>
float pairwise_sum(const float* x, int64_t stride) {
  if constexpr (kCount == 1) {
    return *x;
  } else {
    return pairwise_sum<kCount / 2>(x, stride) + pairwise_sum<kCount / 2>(x + kCount / 2 * stride, stride);
  }
}

template <int kRows>
void add_rows(const float* __restrict first, int64_t stride, int64_t columns, double* __restrict sums) {
  for (int64_t column = 0; column < columns; ++column) sums[column] += pairwise_sum<kRows>(first + column, stride);
}

}  // namespace

// A few rows are added in float32 first, so that the loop is bound by memory and not by conversions to double.
void add_column_sums(const Matrix& matrix, int64_t rows, int64_t columns, double* sums) {
  constexpr int kRows = 8;
  int64_t row = 0;
  for (; row + kRows <= rows; row += kRows) add_rows<kRows>(matrix.at<float>(row), matrix.row_stride, columns, sums);
  for (; row < rows; ++row) add_rows<1>(matrix.at<float>(row), matrix.row_stride, columns, sums);
}

}  // namespace lowbeam::cpu
