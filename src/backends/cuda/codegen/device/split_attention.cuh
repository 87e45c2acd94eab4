// Attention for one token at a time, as in decoding. There are too few queries to fill a GPU, so the keys are split
// instead: among the warps of a block, and if they are many, among blocks, whose partial results a second kernel
// merges.
#pragma once

#include "indexing.cuh"
#include "teams.cuh"

constexpr int kSplittingThreads = 256;

/// One column of an online softmax over some of the keys. `total` and `sum` are relative to `max_score`.
struct Partial {
  f32 max_score;
  f32 total;
  f32 sum;

  /// A sink is a key whose value is zero.
  Partial with_sink(f32 score) const {
    const f32 highest = fmax(max_score, score);
    const f32 kept = exp(max_score - softmax_shift(highest));
    return {highest, total * kept + exp(score - softmax_shift(highest)), sum * kept};
  }

  f32 result(bool masked_row_gives_zero) const { return total == 0 && masked_row_gives_zero ? 0 : sum / total; }
};

/// `parts(i)` is a row of `kWidth` sums, followed by the highest score and the total.
template <int kWidth, class Parts>
Partial merge_partials(Parts parts, i64 count, int column) {
  Partial merged = {-infinity(), 0, 0};
  for (i64 i = 0; i < count; ++i) merged.max_score = fmax(merged.max_score, parts(i)[kWidth]);
  for (i64 i = 0; i < count; ++i) {
    const f32 share = exp(parts(i)[kWidth] - softmax_shift(merged.max_score));
    merged.total += share * parts(i)[kWidth + 1];
    merged.sum += share * parts(i)[column];
  }
  return merged;
}

template <int kWidth>
void store_partial(f32* row, int column, Partial partial) {
  row[column] = partial.sum;
  if (column == 0) row[kWidth] = partial.max_score, row[kWidth + 1] = partial.total;
}

/// The keys and the values of 32 tokens, a row for each. They are null if they cannot be read.
template <class T>
struct Chunk {
  Matrix<const T> keys;
  Matrix<const T> values;
};

/// A block computes one of `splits` parts of the keys from `begin` to `end`, for `kHeads` queries that share them.
/// `chunk_at(i)` gives the keys from 32 * i on, whose rows can be read in packs of `kPack`. `score_of` maps a key and
/// its dot product to a score. `finish` is called with each query, column and `Partial`.
template <int kHeads, int kDepth, int kWidth, int kPack, class T, class ChunkAt, class ScoreOf, class Finish>
void attend_to_split(Matrix<const T> queries, ChunkAt chunk_at, i64 begin, i64 end, i64 split, i64 splits,
                     ScoreOf score_of, Finish finish) {
  constexpr int kWarps = kSplittingThreads / kWarp;
  constexpr int kOwnColumns = (kWidth + kWarp - 1) / kWarp;
  alignas(16) __shared__ f32 query[kHeads][kDepth];
  alignas(16) __shared__ f32 weights[kWarps][kHeads][kWarp];
  __shared__ f32 partials[kHeads][kWarps][kWidth + 2];
  for (int i = threadIdx.x; i < kHeads * kDepth; i += kSplittingThreads) {
    query[i / kDepth][i % kDepth] = to_compute(queries(i / kDepth, i % kDepth));
  }
  __syncthreads();

  // A lane computes the score of one key, and then sums a few columns over all 32.
  const int warp = threadIdx.x / kWarp;
  const int lane = threadIdx.x % kWarp;
  f32 max_score[kHeads], total[kHeads] = {}, sums[kHeads][kOwnColumns] = {};
  for (f32& each : max_score) each = -infinity();
  for (i64 index = begin / kWarp + split * kWarps + warp; index * kWarp < end; index += splits * kWarps) {
    const auto chunk = chunk_at(index);
    if (chunk.keys.first == nullptr) continue;
    // What lies outside the range may be anything, so those lanes read the nearest key, and give it no weight.
    const int first = static_cast<int>(op_max<i64>(begin - index * kWarp, 0));
    const int last = static_cast<int>(op_min<i64>(end - index * kWarp, kWarp)) - 1;
    const auto nearest = [&](int key) { return op_min(op_max(key, first), last); };
    f32 dots[kHeads] = {};
#pragma unroll 64 / kPack
    for (int i = 0; i < kDepth; i += kPack) {
      const auto pack = load<kPack>(&chunk.keys(nearest(lane), i));
#pragma unroll
      for (int j = 0; j < kPack * kHeads; ++j) {
        dots[j / kPack] = fma(query[j / kPack][i + j % kPack], to_compute(pack.at[j % kPack]), dots[j / kPack]);
      }
    }
    __syncwarp();  // the weights of the previous chunk have been read
#pragma unroll
    for (int head = 0; head < kHeads; ++head) {
      const f32 score = lane == nearest(lane) ? score_of(index * kWarp + lane, dots[head]) : -infinity();
      const f32 highest = fmax(max_score[head], team_all_reduce<kWarp>(score, by_fmax()));
      const f32 kept = exp(max_score[head] - softmax_shift(highest));
      max_score[head] = highest;
      total[head] = total[head] * kept + (weights[warp][head][lane] = exp(score - softmax_shift(highest)));
      for (f32& sum : sums[head]) sum *= kept;
    }
    __syncwarp();
#pragma unroll kOwnColumns> 4 ? 8 : kWarp
    for (int key = 0; key < kWarp; ++key) {
#pragma unroll
      for (int i = 0; i < kOwnColumns; ++i) {
        const int column = op_min(i * kWarp + lane, kWidth - 1);
        const f32 value = key == nearest(key) ? to_compute(chunk.values(key, column)) : 0;
#pragma unroll
        for (int head = 0; head < kHeads; ++head) sums[head][i] = fma(weights[warp][head][key], value, sums[head][i]);
      }
    }
  }

#pragma unroll
  for (int head = 0; head < kHeads; ++head) {
    const f32 of_warp = team_all_reduce<kWarp>(total[head], by_sum());
#pragma unroll
    for (int i = 0; i < kOwnColumns; ++i) {
      const int column = i * kWarp + lane;
      if (column < kWidth)
        store_partial<kWidth>(partials[head][warp], column, {max_score[head], of_warp, sums[head][i]});
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < kHeads * kWidth; i += kSplittingThreads) {
    const int head = i / kWidth;
    finish(head, i % kWidth,
           merge_partials<kWidth>([&](i64 part) { return partials[head][part]; }, kWarps, i % kWidth));
  }
}
