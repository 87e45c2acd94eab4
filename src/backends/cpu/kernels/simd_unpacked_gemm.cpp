// Matmuls with few rows, whose right operand is read in place. Packing it would take longer than the arithmetic.
#include <algorithm>

#include "backends/cpu/kernels/install.h"
#include "base/checked.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/simd_unpacked_gemm.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/batch-inl.h"
#include "backends/cpu/kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lowbeam::cpu::HWY_NAMESPACE {
namespace {

// 3 rows by 4 columns are 12 accumulators. With a vector of each row and one of a column, that is AVX2's 16 registers.
constexpr int kDotRows = 3;
constexpr int kDotColumns = 4;

/// Computes dot products along the depth. Each step also prefetches at `ahead`, which then advances by its stride.
template <int kRows, class Stored>
void dot_tile(const Matrix& a, const Matrix& b, const Matrix& c, int64_t columns, int64_t depth, Lookahead ahead) {
  constexpr int64_t kBytesPerStep = kDotColumns * kLanes * sizeof(Stored);
  const float* x[kRows];
  const Stored* y[kDotColumns];
  for (int i = 0; i < kRows; ++i) x[i] = static_cast<const float*>(a.data) + i * a.row_stride;
  for (int64_t j = 0; j < kDotColumns; ++j) {
    y[j] = static_cast<const Stored*>(b.data) + std::min(j, columns - 1) * b.column_stride;
  }

  Batch<kRows* kDotColumns> sums = splat_batch<kRows * kDotColumns>(0);
  int64_t k = 0;
  for (; k + kLanes <= depth; k += kLanes, ahead.start += ahead.stride) {
    for (int64_t offset = 0; offset < kBytesPerStep; offset += kCacheLine) prefetch(ahead.start + offset);
    Batch<kRows> left;
#pragma GCC unroll 3
    for (int i = 0; i < kRows; ++i) left.vectors[i] = load(x[i] + k);
#pragma GCC unroll 4
    for (int j = 0; j < kDotColumns; ++j) {
      const Vector right = load(y[j] + k);
#pragma GCC unroll 3
      for (int i = 0; i < kRows; ++i) {
        sums.vectors[i * kDotColumns + j] = hn::MulAdd(left.vectors[i], right, sums.vectors[i * kDotColumns + j]);
      }
    }
  }

  float totals[kRows * kDotColumns];
#pragma GCC unroll 12
  for (int i = 0; i < kRows * kDotColumns; ++i) totals[i] = sum_of_lanes(sums.vectors[i]);
  for (int i = 0; i < kRows; ++i) {
    for (int j = 0; j < columns; ++j) {
      float total = totals[i * kDotColumns + j];
      if (k < depth) total += sum_of_lanes(hn::Mul(load_few(x[i] + k, depth - k), load_few(y[j] + k, depth - k)));
      static_cast<float*>(c.data)[i * c.row_stride + j] = total;
    }
  }
}

// A few columns stay in L1 while all rows are multiplied by them. The tiles share the prefetching of later columns.
template <class Stored>
void multiply_dense_columns(const Matrix& a, const Matrix& b, const Matrix& c, int64_t rows, int64_t columns,
                            int64_t depth) {
  static constexpr std::array kTiles{&dot_tile<1, Stored>, &dot_tile<2, Stored>, &dot_tile<3, Stored>};
  const int64_t tiles = ceil_quotient(rows, kDotRows);
  const int64_t stride = ceil_quotient(kDotColumns * kLanes * int64_t{sizeof(Stored)}, tiles);
  for (int64_t column = 0; column < columns; column += kDotColumns) {
    const Matrix right = b.from(0, column);
    Lookahead ahead{reinterpret_cast<uintptr_t>(right.data) + kDotColumns * b.column_stride * sizeof(Stored), stride};
    for (int64_t row = 0; row < rows; row += kDotRows, ahead.start += depth / kLanes * stride) {
      kTiles[std::min<int64_t>(rows - row, kDotRows) - 1](
          a.from(row, 0), right, c.from(row, column), std::min<int64_t>(columns - column, kDotColumns), depth, ahead);
    }
  }
}

/// out += x * y, for `kDepth` rows of `y`. `out` has room for whole vectors.
template <int kDepth, class Stored>
HWY_INLINE void add_scaled_rows(const float* x, const Stored* y, int64_t stride, float* out, int64_t columns) {
  Batch<kDepth> scales;
  for (int k = 0; k < kDepth; ++k) scales.vectors[k] = splat(x[k]);
  const auto next_rows = reinterpret_cast<uintptr_t>(y) + kDepth * stride * sizeof(Stored);
  int64_t column = 0;
  for (; column + kLanes <= columns; column += kLanes) {
    if (column * sizeof(Stored) % kCacheLine == 0) {
      for (int k = 0; k < kDepth; ++k) prefetch(next_rows + (k * stride + column) * sizeof(Stored));
    }
    Vector sum = splat(0);
#pragma GCC unroll 8
    for (int k = 0; k < kDepth; ++k) sum = hn::MulAdd(scales.vectors[k], load(y + k * stride + column), sum);
    store(hn::Add(load(out + column), sum), out + column);
  }
  for (int k = 0; k < kDepth && column < columns; ++k) {
    store(hn::MulAdd(splat(x[k]), load_few(y + k * stride + column, columns - column), load(out + column)),
          out + column);
  }
}

template <class Stored>
void multiply_dense_rows(const Matrix& a, const Matrix& b, const Matrix& c, int64_t rows, int64_t columns,
                         int64_t depth) {
  constexpr int kDepth = 8;
  for (int64_t row = 0; row < rows; ++row) std::fill_n(c.at<float>(row), round_up(columns, kLanes), 0.0F);
  for (int64_t k = 0; k < depth;) {
    const bool is_whole = k + kDepth <= depth;
    for (int64_t row = 0; row < rows; ++row) {
      if (is_whole) {
        add_scaled_rows<kDepth>(a.at<float>(row, k), b.at<Stored>(k), b.row_stride, c.at<float>(row), columns);
      } else {
        add_scaled_rows<1>(a.at<float>(row, k), b.at<Stored>(k), b.row_stride, c.at<float>(row), columns);
      }
    }
    k += is_whole ? kDepth : 1;
  }
}

template <class Stored>
void install_for(Kernels& kernels, DType dtype) {
  kernels.multiply_dense_columns[dtype] = multiply_dense_columns<Stored>;
  kernels.multiply_dense_rows[dtype] = multiply_dense_rows<Stored>;
}

void install(Kernels& kernels) {
  install_for<float>(kernels, DType::kF32);
  install_for<Float16>(kernels, DType::kF16);
  install_for<BFloat16>(kernels, DType::kBF16);
  install_for<Float8E4M3>(kernels, DType::kF8E4M3);
  install_for<Float8E5M2>(kernels, DType::kF8E5M2);
}

}  // namespace
}  // namespace lowbeam::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lowbeam::cpu {
HWY_EXPORT(install);
void install_simd_unpacked_gemm(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace lowbeam::cpu
#endif
