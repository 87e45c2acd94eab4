// A team is the group of threads that share a row. Its size is a power of two, and above 32 it is a whole block.
#pragma once

#include "arithmetic.cuh"

constexpr int kWarp = 32;

template <class T>
T shuffle_xor(T value, int distance) {
  if constexpr (kIsSame<T, bool>) {
    return __shfl_xor_sync(0xFFFFFFFFU, static_cast<int>(value), distance) != 0;
  } else {
    return __shfl_xor_sync(0xFFFFFFFFU, value, distance);
  }
}

/// Reduces `value` over the team, and returns the result to every member. Every thread of the block must call it.
template <int kTeam, class T, class Op>
T team_all_reduce(T value, Op op) {
  for (int distance = (kTeam < kWarp ? kTeam : kWarp) / 2; distance > 0; distance /= 2) {
    value = op(value, shuffle_xor(value, distance));
  }
  if constexpr (kTeam > kWarp) {
    __shared__ T warp_totals[kTeam / kWarp];
    __syncthreads();  // other threads may still be reading the previous call's totals
    if (threadIdx.x % kWarp == 0) warp_totals[threadIdx.x / kWarp] = value;
    __syncthreads();
    value = warp_totals[0];
    for (int warp = 1; warp < kTeam / kWarp; ++warp) value = op(value, warp_totals[warp]);
  }
  return value;
}

/// Kahan summation. `excess` is the rounding error so far, which is subtracted from the next term.
template <class T>
void add_compensated(T& sum, T& excess, T term) {
  term -= excess;
  const T next = sum + term;
  excess = next - next == 0 ? (next - sum) - term : 0;  // an infinity must not turn into NaN
  sum = next;
}

template <class T>
struct Row {
  T* first;
  i64 stride;

  T& operator[](i64 index) const { return first[index * stride]; }
};

template <class T>
Row<T> row_at(T* first, i64 stride) {
  return {first, stride};
}

template <class T>
struct Matrix {
  T* first;
  i64 row_stride;
  i64 column_stride;

  T& operator()(i64 row, i64 column) const { return first[row * row_stride + column * column_stride]; }
  Row<T> row(i64 index) const { return {first + index * row_stride, column_stride}; }
  Matrix from_row(i64 index) const { return {first + index * row_stride, row_stride, column_stride}; }
};

template <class T>
Matrix<T> matrix_at(T* first, i64 row_stride, i64 column_stride) {
  return {first, row_stride, column_stride};
}
