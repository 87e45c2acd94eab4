// A matmul with few rows, whose time goes into reading the weights. Each block reads 16 of their columns once, straight
// into registers, and its warps share the depth. Quantized weights are widened there.
//
// A sum does not care for the order of its terms, so a lane takes 16 adjacent bytes of each column, and the same
// elements of the rows, wherever a fragment would have them.
#pragma once

#include "tensor_cores.cuh"

constexpr int kColumnsOfBlock = 16;

/// Converting from an integer is a slow instruction, so the byte becomes the low bits of 2^23 instead.
template <class Byte>
f32 byte_to_float(Byte byte) {
  constexpr int kOffset = kIsSame<Byte, i8> ? 128 : 0;
  return from_bits<f32>(0x4B000000U | (static_cast<u8>(byte) ^ kOffset)) - (0x1p23F + kOffset);
}

/// Weights that are stored as floats. Like the next, they have a row for each column of the result.
template <class T>
struct FloatWeights {
  static constexpr int kPack = 16 / sizeof(T);
  Matrix<const T> stored;

  Pack<T, kPack> at(i64 column, int k) const { return load<kPack>(&stored(column, k)); }
};

/// Each `kGroup` adjacent weights of a column share a scale and a zero point.
template <class T, int kGroup, class Byte, class Scale, class Zero>
struct QuantizedWeights {
  static constexpr int kPack = 16;
  Matrix<const Byte> stored;
  Matrix<const Scale> scales;
  Matrix<const Zero> zeros;

  Pack<T, kPack> at(i64 column, int k) const {
    const auto bytes = load<kPack>(&stored(column, k));
    const auto scale = static_cast<f32>(to_compute(scales(column, k / kGroup)));
    const auto zero = static_cast<f32>(to_compute(zeros(column, k / kGroup)));
    Pack<T, kPack> pack;
#pragma unroll
    for (int i = 0; i < kPack; i += 2) {
      const f32 first = (byte_to_float(bytes.at[i]) - zero) * scale;
      const f32 second = (byte_to_float(bytes.at[i + 1]) - zero) * scale;
      if constexpr (kIsSame<T, f32>) {
        pack.at[i] = first, pack.at[i + 1] = second;
      } else {
        const u32 pair = to_pair<T>(first, second);
        memcpy(&pack.at[i], &pair, sizeof(pair));
      }
    }
    return pack;
  }
};

template <class T, int kGroup, class Byte, class Scale, class Zero>
auto quantized_weights(Matrix<const Byte> stored, Matrix<const Scale> scales, Matrix<const Zero> zeros) {
  return QuantizedWeights<T, kGroup, Byte, Scale, Zero>{stored, scales, zeros};
}

/// Brings the start of a block's columns into L2. That is safe whatever earlier kernels are still doing.
template <int kThreads, int kDepth, class Stored>
void prefetch_columns(Matrix<const Stored> stored, i64 first_column, i64 columns) {
#ifdef __CUDA_ARCH__
  constexpr int kLine = 128 / sizeof(Stored);
  constexpr int kLines = kDepth < 32 * kLine ? (kDepth + kLine - 1) / kLine : 32;
  for (int i = threadIdx.x; i < kColumnsOfBlock * kLines && first_column + i / kLines < columns; i += kThreads) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(
        __cvta_generic_to_global(&stored(first_column + i / kLines, i % kLines * kLine))));
  }
#endif
}

/// Multiplies the first `rows` rows of `left`, or `kRows` if that is fewer, by a block's columns. `finish` is called
/// with each row, column and sum.
template <int kThreads, int kRows, int kDepth, class T, class Weights, class Finish>
void multiply_thin(Matrix<const T> left, i64 rows, Weights weights, i64 first_column, i64 columns, Finish finish) {
  constexpr int kWarps = kThreads / kWarp;
  constexpr int kPack = Weights::kPack;
  constexpr int kStep = kWarps * 4 * kPack;
  constexpr bool kIsWide = kIsSame<T, f32>;
  using Factors = Pack<T, kPack>;
  const int warp = threadIdx.x / kWarp;
  const int quad = threadIdx.x % kWarp / 4;
  const int lane = threadIdx.x % 4;

  // Spare lanes repeat the last row or column, and their sums are dropped.
  const i64 own_columns[2] = {op_min(first_column + quad, columns - 1), op_min(first_column + quad + 8, columns - 1)};
  f32 sums[kIsWide ? kRows : kRows / 8][kIsWide ? 2 : 4] = {};
#pragma unroll kIsWide ? 2 : 4
  for (int done = 0; done < kDepth; done += kStep) {
    const int k = done + (warp * 4 + lane) * kPack;
    const bool exists = kDepth % kStep == 0 || done + kStep <= kDepth || k < kDepth;
    const auto of_row = [&](int row) { return exists ? load<kPack>(&left(op_min<i64>(row, rows - 1), k)) : Factors{}; };
    const Factors upper = exists ? weights.at(own_columns[0], k) : Factors{};
    const Factors lower = exists ? weights.at(own_columns[1], k) : Factors{};
    if constexpr (kIsWide) {
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const Factors x = of_row(row);
#pragma unroll
        for (int i = 0; i < kPack; ++i) {
          sums[row][0] = fma(upper.at[i], x.at[i], sums[row][0]);
          sums[row][1] = fma(lower.at[i], x.at[i], sums[row][1]);
        }
      }
    } else {
      const auto a = from_bits<Words<sizeof(Factors)>>(upper);
      const auto b = from_bits<Words<sizeof(Factors)>>(lower);
#pragma unroll
      for (int tile = 0; tile < kRows / 8; ++tile) {
        const auto x = from_bits<Words<sizeof(Factors)>>(of_row(8 * tile + quad));
#pragma unroll
        for (int i = 0; i < kPack / 2; i += 2) {
          multiply_add<T>(sums[tile], {a.at[i], b.at[i], a.at[i + 1], b.at[i + 1]}, x.at[i], x.at[i + 1]);
        }
      }
    }
  }

  __shared__ f32 shares[kWarps][kRows][kColumnsOfBlock];
  if constexpr (kIsWide) {
#pragma unroll
    for (int i = 0; i < 2 * kRows; ++i) {
      const f32 sum = team_all_reduce<4>(sums[i / 2][i % 2], by_sum());
      if (lane == 0) shares[warp][i / 2][quad + i % 2 * 8] = sum;
    }
  } else {
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i)
      shares[warp][i / 4 * 8 + 2 * lane + i % 2][quad + i / 2 % 2 * 8] = sums[i / 4][i % 4];
  }
  __syncthreads();
  for (int i = threadIdx.x; i < kRows * kColumnsOfBlock; i += kThreads) {
    const int row = i / kColumnsOfBlock;
    const int column = i % kColumnsOfBlock;
    f32 sum = 0;
    for (int other = 0; other < kWarps; ++other) sum += shares[other][row][column];
    if (row < rows && first_column + column < columns) finish(row, first_column + column, sum);
  }
}

/// The rows of one expert that a block multiplies. There are none unless `first` is less than `end`.
struct ExpertRows {
  /// It equals the number of experts for the rows after the last end.
  i64 expert;
  i64 first;
  i64 end;
};

/// The rows of an expert are cut into tiles, whose slots begin at `start / kRows + expert`, so no two experts share
/// one. If `by_row`, a tile's slot is its first row instead, which takes fewer slots when most experts have no rows.
template <int kRows>
ExpertRows rows_in_slot(i64 slot, bool by_row, Row<const i64> ends, i64 experts, i64 rows) {
  const auto start_of = [&](i64 expert) {
    return expert == 0 ? 0 : expert > experts ? rows : op_min(op_max<i64>(ends[expert - 1], 0), rows);
  };
  const auto first_slot = [&](i64 expert) { return by_row ? start_of(expert) : start_of(expert) / kRows + expert; };
  i64 expert = 0;
  for (i64 last = experts; expert < last;) {
    const i64 middle = (expert + last + 1) / 2;
    first_slot(middle) <= slot ? expert = middle : last = middle - 1;
  }
  const i64 skipped = (slot - first_slot(expert)) * (by_row ? 1 : kRows);
  return {expert, start_of(expert) + skipped, skipped % kRows == 0 ? start_of(expert + 1) : 0};
}
