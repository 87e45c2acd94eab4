// Scans and sorts. Each block handles one row.
#pragma once

#include "teams.cuh"

/// Each thread reduces a chunk of the row, and then scans that chunk, starting from the total of the chunks before it.
template <int kTeam, class T, class Total, class Op>
void scan_row(Row<const T> in, Row<T> out, i64 length, Total identity, Op op) {
  __shared__ Total totals[kTeam];
  const i64 chunk = (length + kTeam - 1) / kTeam;
  const i64 first = threadIdx.x * chunk;
  const i64 end = op_min(first + chunk, length);
  Total total = identity;
  for (i64 i = first; i < end; ++i) total = op(total, static_cast<Total>(to_compute(in[i])));
  totals[threadIdx.x] = total;
  __syncthreads();
  total = identity;
  for (unsigned thread = 0; thread < threadIdx.x; ++thread) total = op(total, totals[thread]);
  for (i64 i = first; i < end; ++i) {
    total = op(total, static_cast<Total>(to_compute(in[i])));
    out[i] = to_storage<T>(total);
  }
}

/// Compares two positions in a row. NaN is the greatest value, and equal elements keep their order.
template <bool kIsDescending, class T>
bool comes_first(Row<const T> keys, i64 i, i64 j) {
  const auto a = to_compute(keys[i]);
  const auto b = to_compute(keys[j]);
  if (a < b || (b != b && a == a)) return !kIsDescending;
  return b < a || (a != a && b == b) ? kIsDescending : i < j;
}

/// Top-k by selection, with one pass over the row for each of the `count` results.
template <int kTeam, bool kIsDescending, class T>
void select_from_row(Row<const T> keys, i64 length, Row<i64> out, i64 count) {
  constexpr i64 kNone = -1;
  const auto earlier = [&](i64 i, i64 j) {
    return j == kNone || (i != kNone && comes_first<kIsDescending>(keys, i, j)) ? i : j;
  };
  for (i64 rank = 0, last = kNone; rank < count; ++rank) {
    i64 best = kNone;
    for (i64 i = threadIdx.x; i < length; i += kTeam) {
      if (last == kNone || comes_first<kIsDescending>(keys, last, i)) best = earlier(i, best);
    }
    last = team_all_reduce<kTeam>(best, earlier);
    if (threadIdx.x == 0) out[rank] = last;
  }
}

/// A bitonic sorting network, in the form whose comparisons all point one way, so that the length needs no padding.
template <int kTeam, bool kIsDescending, class T>
void sort_row(Row<const T> keys, i64 length, Row<i64> out, i64 count, i64* order) {
  for (i64 i = threadIdx.x; i < length; i += kTeam) order[i] = i;
  __syncthreads();
  for (i64 half = 1; half < length; half *= 2) {
    for (i64 gap = half; gap > 0; gap /= 2) {
      for (i64 i = threadIdx.x; i < length; i += kTeam) {
        const i64 j = i ^ (gap == half ? 2 * half - 1 : gap);
        if (j < i || j >= length || comes_first<kIsDescending>(keys, order[i], order[j])) continue;
        const i64 later = order[i];
        order[i] = order[j];
        order[j] = later;
      }
      __syncthreads();
    }
  }
  for (i64 i = threadIdx.x; i < count; i += kTeam) out[i] = order[i];
}
