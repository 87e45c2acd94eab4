// Attention for a single query, as in a step of decoding. Each block computes one query of one head.
#pragma once

#include "teams.cuh"

template <class T>
struct Matrix {
  const T* first;
  i64 row_stride;
  i64 column_stride;

  f32 operator()(i64 row, i64 column) const { return to_compute(first[row * row_stride + column * column_stride]); }
};

/// `masked` maps a key's index and its scaled dot product to its score. `scores` has room for one score for each key.
template <int kThreads, class T, class Masked>
void attend_one_query(Row<const T> query, Matrix<T> keys, Matrix<T> values, i64 count, i64 depth, i64 width, f32 scale,
                      Masked masked, bool masked_row_gives_zero, f32* scores, Row<T> out) {
  constexpr int kPerKey = 8;
  f32 max_score = -infinity();
  for (i64 first = 0; first < count; first += kThreads / kPerKey) {
    const i64 key = first + threadIdx.x / kPerKey;
    f32 dot = 0;
    for (i64 i = threadIdx.x % kPerKey; i < depth && key < count; i += kPerKey)
      dot += to_compute(query[i]) * keys(key, i);
    dot = team_all_reduce<kPerKey>(dot, by_sum());
    if (key < count && threadIdx.x % kPerKey == 0)
      max_score = op_max(max_score, scores[key] = masked(key, dot * scale));
  }
  max_score = team_all_reduce<kThreads>(max_score, by_max());  // this also waits for all scores
  f32 total = 0;
  for (i64 key = threadIdx.x; key < count; key += kThreads) total += scores[key] = exp(scores[key] - max_score);
  total = team_all_reduce<kThreads>(total, by_sum());
  const bool gives_zero = count == 0 || (masked_row_gives_zero && max_score == -infinity());

  // Each lane computes one column, and each warp sums over its share of the keys.
  constexpr int kWarps = kThreads / kWarp;
  __shared__ f32 sums[kWarps][kWarp];
  const int warp = threadIdx.x / kWarp;
  const int lane = threadIdx.x % kWarp;
  for (i64 first = 0; first < width; first += kWarp) {
    const i64 column = first + lane;
    f32 sum = 0;
#pragma unroll 4
    for (i64 key = column < width ? warp : count; key < count; key += kWarps) sum += scores[key] * values(key, column);
    sums[warp][lane] = sum;
    __syncthreads();
    if (warp == 0 && column < width) {
      for (int other = 1; other < kWarps; ++other) sum += sums[other][lane];
      out[column] = to_storage<T>(gives_zero ? 0 : sum / total);
    }
    __syncthreads();
  }
}
