// cuDNN takes a mask as a bias on the scores, and promises nothing for infinite or huge biases. So it is given a
// clamped bias, and the result of each nearly masked row (a query whose keys all have a very low bias) is recomputed
// afterwards.
#pragma once

#include "teams.cuh"

/// The clamp. It fits float16, and gives a key a weight of 0 in any row that is not nearly masked.
constexpr f32 kLowestBias = -61440;

/// `max_bias` is the highest bias in a query's row.
inline bool is_nearly_masked(f32 max_bias) { return !(max_bias > kLowestBias / 3); }

/// Converts one row of a mask to a bias. Keys from `visible` on are hidden too. A nearly masked row is not clamped.
template <int kTeam, class Mask, class Bias>
void write_bias(Row<const Mask> mask, i64 keys, i64 visible, f32 hidden, Bias* bias, i64 padded, f32* max_bias,
                bool is_live) {
  const auto bias_of = [&](i64 key) -> f32 {
    if (key >= visible) return -infinity();
    if constexpr (kIsSame<Mask, bool8>) {
      return to_compute(mask[key]) ? 0 : hidden;
    } else {
      return to_compute(mask[key]);
    }
  };
  f32 highest = -infinity();
  for (i64 key = threadIdx.x % kTeam; key < keys; key += kTeam) highest = op_max(highest, bias_of(key));
  highest = team_all_reduce<kTeam>(highest, by_max());
  if (!is_live) return;
  // A softmax ignores a shift of all its scores. A bias as small as float16's lowest absorbs no score, so it is taken
  // off.
  const f32 shift = is_nearly_masked(highest) && highest >= -65536 ? highest : 0;
  highest -= shift;
  if (threadIdx.x % kTeam == 0) *max_bias = highest;
  const f32 floor = is_nearly_masked(highest) ? -infinity() : kLowestBias;
  for (i64 key = threadIdx.x % kTeam; key < padded; key += kTeam) {
    bias[key] = to_storage<Bias>(key < keys ? op_max(bias_of(key) - shift, floor) : 0);
  }
}

/// Computes attention for one query on one thread, by its definition. `keys` and `values` stride from row to row.
template <int kDepth, int kWidth, class T, class Bias>
void attend_directly(const T* query, Row<const T> keys, Row<const T> values, const Bias* bias, i64 count, f32 scale,
                     f32 max_bias, f32 if_fully_masked, T* out) {
  if (max_bias == -infinity()) {
    for (int i = 0; i < kWidth; ++i) out[i] = to_storage<T>(count == 0 ? 0 : if_fully_masked);
    return;
  }
  const auto score_of = [&](i64 key) {
    f32 dot = 0;
    if (max_bias < -1e30F) return to_compute(bias[key]);  // no dot product could change it
#pragma unroll 1
    for (int i = 0; i < kDepth; ++i) dot += to_compute(query[i]) * to_compute((&keys[key])[i]);
    return dot * scale + to_compute(bias[key]);
  };
  // One pass, in which the sums are rescaled whenever a greater score turns up.
  f32 max_score = -infinity();
  f32 total = 0;
  f32 sums[kWidth] = {};
#pragma unroll 1
  for (i64 key = 0; key < count; ++key) {
    const f32 score = score_of(key);
    const f32 greatest = op_max(max_score, score);
    if (greatest == -infinity()) continue;
    const f32 kept = exp(max_score - greatest);
    const f32 weight = exp(score - greatest);
    max_score = greatest;
    total = total * kept + weight;
#pragma unroll 1
    for (int i = 0; i < kWidth; ++i) sums[i] = sums[i] * kept + weight * to_compute((&values[key])[i]);
  }
#pragma unroll 1
  for (int i = 0; i < kWidth; ++i) out[i] = to_storage<T>(sums[i] / total);
}
