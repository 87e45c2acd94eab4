// Flash attention in half precision. A block has 64 queries of one head, and passes the keys and values through shared
// memory a tile at a time. Each warp keeps the scores, the online softmax and the sums of 16 queries in registers.
#pragma once

#include "tensor_cores.cuh"

constexpr int kAttendingThreads = 4 * kWarp;
constexpr int kQueriesOfBlock = 64;

/// Rows of keys or values in shared memory, padded with zeros to whole fragments. `kIsAligned` says that the rows which
/// they come from are dense, and start at multiples of 16 bytes.
template <class T, int kRows, int kColumns, bool kIsAligned>
struct Tile {
  static constexpr int kFragments = (kColumns + 15) / 16;
  /// With the 8 further columns, the rows of a fragment lie in different banks.
  alignas(16) T at[kRows][16 * kFragments + 8];

  void start_filling(Matrix<const T> from, i64 first, i64 end) {
    constexpr int kPacks = 2 * kFragments;
    const int rows = static_cast<int>(op_min<i64>(end - first, kRows));
#pragma unroll
    for (int done = 0; done < kRows * kPacks; done += kAttendingThreads) {
      const int row = (done + threadIdx.x) / kPacks;
      const int column = (done + threadIdx.x) % kPacks * 8;
      if (kRows * kPacks % kAttendingThreads != 0 && row >= kRows) break;
      if constexpr (kIsAligned) {
        const bool exists = row < rows && column < kColumns;
        start_copy(&at[row][column], exists ? &from(first + row, column) : from.first, exists);
      } else {
        for (int i = column; i < column + 8; ++i) at[row][i] = row < rows && i < kColumns ? from(first + row, i) : T{};
      }
    }
  }
};

/// The two elements of a row from `column` on, with zeros past its end.
template <int kColumns, bool kIsAligned, class T>
u32 load_pair(Row<const T> row, int column) {
  if (column >= kColumns) return 0;
  if constexpr (kIsAligned) return from_bits<u32>(load<2>(&row[column]));
  return from_bits<u32>(Pack<T, 2>{{row[column], column + 1 < kColumns ? row[column + 1] : T{}}});
}

template <int kColumns, bool kIsAligned, class T>
void store_pair(Row<T> row, int column, u32 bits) {
  const auto pair = from_bits<Pack<T, 2>>(bits);
  if (column >= kColumns) return;
  if constexpr (kIsAligned) return store(&row[column], pair);
  row[column] = pair.at[0];
  if (column + 1 < kColumns) row[column + 1] = pair.at[1];
}

/// Whether a mask takes all weight from these keys, for all of a warp's queries. `max_score` has their highest scores
/// so far. A huge negative score has weight only in a row that has no ordinary one.
template <int kKeys, class Masked>
bool are_hidden(Masked masked, const i64 (&query)[2], const f32 (&max_score)[2], i64 first, i64 end) {
  const auto is_hidden = [&](int half, int offset) {
    const i64 key = first + threadIdx.x % 4 + offset;
    if (key >= end) return true;
    const f32 score = masked(query[half], key, 0);
    return score == -infinity() || (score < -1e30F && max_score[half] > -1e20F);
  };
  if (!__all_sync(0xFFFFFFFFU, is_hidden(1, 0))) return false;  // most tiles that count are told by one load
  bool are_all = true;
#pragma unroll
  for (int i = 0; i < kKeys / 2; ++i) are_all &= is_hidden(i % 2, i / 2 * 4);
  return __all_sync(0xFFFFFFFFU, are_all);
}

/// Computes the queries from `first_query` on. `masked` maps a query, a key and their scaled dot product to a score.
template <int kDepth, int kWidth, bool kIsAligned, bool kIsCausal, bool kHasMask, class T, class Masked>
void flash_attention(Matrix<const T> queries, Matrix<const T> keys, Matrix<const T> values, Matrix<T> out,
                     i64 first_query, i64 query_count, i64 key_count, f32 scale, Masked masked,
                     bool masked_row_gives_zero) {
  constexpr int kKeys = kDepth + kWidth > 256 ? 32 : 64;
  using KeyTile = Tile<T, kKeys, kDepth, kIsAligned>;
  using ValueTile = Tile<T, kKeys, kWidth, kIsAligned>;
  __shared__ KeyTile key_tile;
  __shared__ ValueTile value_tile;
  const i64 end = kIsCausal ? op_min(key_count, first_query + kQueriesOfBlock) : key_count;
  if (end > 0) key_tile.start_filling(keys, 0, end), value_tile.start_filling(values, 0, end);

  // A thread has a share in two queries, which `half` tells apart. Spare ones repeat the last.
  const int lane = threadIdx.x % kWarp;
  const int pair = lane % 4 * 2;
  const i64 upper_query = first_query + threadIdx.x / kWarp * 16 + lane / 4;
  const i64 query[2] = {op_min(upper_query, query_count - 1), op_min(upper_query + 8, query_count - 1)};
  u32 query_fragments[KeyTile::kFragments][4];
#pragma unroll
  for (int i = 0; i < 4 * KeyTile::kFragments; ++i) {
    query_fragments[i / 4][i % 4] = load_pair<kDepth, kIsAligned>(queries.row(query[i % 2]), i / 2 * 8 + pair);
  }

  f32 max_score[2] = {-infinity(), -infinity()};
  f32 total[2] = {};
  f32 sums[2 * ValueTile::kFragments][4] = {};
  for (i64 first = 0; first < end; first += kKeys) {
    const bool skips = kHasMask && first > 0 && are_hidden<kKeys>(masked, query, max_score, first, end);
    finish_copies();
    __syncthreads();
    if (first > 0) value_tile.start_filling(values, first, end);
    f32 scores[kKeys / 8][4] = {};
#pragma unroll
    for (int step = 0; step < KeyTile::kFragments && !skips; ++step) {
#pragma unroll
      for (int i = 0; i < kKeys / 8; i += 2) {
        u32 parts[4];
        load_fragments<false>(parts, &key_tile.at[8 * i + lane / 16 * 8 + lane % 8][16 * step + lane / 8 % 2 * 8]);
        multiply_add<T>(scores[i], query_fragments[step], parts[0], parts[1]);
        multiply_add<T>(scores[i + 1], query_fragments[step], parts[2], parts[3]);
      }
    }
    finish_copies();
    __syncthreads();
    if (first + kKeys < end) key_tile.start_filling(keys, first + kKeys, end);
    if (skips) continue;

#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const i64 visible = kIsCausal ? op_min(end, query[half] + 1) : end;
      const int own_visible = static_cast<int>(op_min<i64>(visible - first, kKeys)) - pair;
      f32 highest = max_score[half];
#pragma unroll
      for (int i = 0; i < kKeys / 4; ++i) {
        f32& score = scores[i / 2][2 * half + i % 2];
        const int key = i / 2 * 8 + i % 2;
        score = key < own_visible ? masked(query[half], first + pair + key, score * scale) : -infinity();
        highest = fmax(highest, score);
      }
      highest = team_all_reduce<4>(highest, by_fmax());
      const f32 shift = softmax_shift(highest);
      const f32 kept = quick_exp(max_score[half] - shift);
      max_score[half] = highest;
      total[half] *= kept;
#pragma unroll
      for (int i = 0; i < kKeys / 4; ++i) {
        f32& score = scores[i / 2][2 * half + i % 2];
        total[half] += score = quick_exp(score - shift);
      }
#pragma unroll
      for (int i = 0; i < 4 * ValueTile::kFragments; ++i) sums[i / 2][2 * half + i % 2] *= kept;
    }

#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
      const f32(&left)[4] = scores[2 * step];
      const f32(&right)[4] = scores[2 * step + 1];
      const u32 weights[4] = {to_pair<T>(left[0], left[1]), to_pair<T>(left[2], left[3]),
                              to_pair<T>(right[0], right[1]), to_pair<T>(right[2], right[3])};
#pragma unroll
      for (int i = 0; i < ValueTile::kFragments; ++i) {
        u32 parts[4];
        load_fragments<true>(parts, &value_tile.at[16 * step + lane % 16][16 * i + lane / 16 * 8]);
        multiply_add<T>(sums[2 * i], weights, parts[0], parts[1]);
        multiply_add<T>(sums[2 * i + 1], weights, parts[2], parts[3]);
      }
    }
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const f32 sum = team_all_reduce<4>(total[half], by_sum());
    const f32 share = sum == 0 && (masked_row_gives_zero || key_count == 0) ? 0 : 1 / sum;
    if (upper_query + 8 * half >= query_count) continue;
#pragma unroll
    for (int i = 0; i < 2 * ValueTile::kFragments; ++i) {
      store_pair<kWidth, kIsAligned>(out.row(query[half]), 8 * i + pair,
                                     to_pair<T>(sums[i][2 * half] * share, sums[i][2 * half + 1] * share));
    }
  }
}
