// The matrix product with a quantized right factor, a block of the result at a time.
#pragma once

#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/integer_panels.h"

namespace lowbeam::cpu {

/// (integers - zero) * scale. Scale and zero have a row for each group of the integers' rows, and are float32,
/// half precision or bytes. There is one group, or their size is a multiple of `IntegerPanels::kGranule`.
struct QuantizedPanels {
  IntegerPanels integers;
  Panels scale;
  Panels zero;

  int64_t group_size() const { return scale.depth == 1 ? integers.padded_depth() : integers.depth / scale.depth; }
  QuantizedPanels from(int64_t column) const { return {integers.from(column), scale.from(column), zero.from(column)}; }
};

/// A left factor of integers, as `prepare_rows` leaves it. A row's words are followed by its `Tail`.
struct IntegerRows {
  struct Tail {
    uint32_t sum;
    uint32_t zero;
    /// What the tile adds to each of the row's sums in excess.
    uint32_t excess;
    float scale;
    /// If no levels can span the row, its floats, which are multiplied instead.
    float* unquantized = nullptr;
  };

  static constexpr int64_t kTailWords = sizeof(Tail) / sizeof(uint32_t);

  uint32_t* words;
  int64_t stride;

  /// An odd number of cache lines, so that the rows of a tile do not compete for one set of the cache.
  static int64_t stride_for(const Kernels& kernels, int64_t depth) {
    return round_up(round_up(depth, IntegerPanels::kGranule) / kernels.quantized.integers_per_word + kTailWords, 16) |
           16;
  }

  IntegerRows from(int64_t row) const { return {words + row * stride, stride}; }
  Tail& tail(int64_t row) const { return *reinterpret_cast<Tail*>(from(row + 1).words - kTailWords); }
};

/// Like `prepare_rows`, from floats with dense rows. It computes what `ir::RoundRows` does.
void round_rows(const Kernels& kernels, Scratch& scratch, const Matrix& floats, const IntegerRows& to, int64_t rows,
                int64_t depth);

/// Up to this many rows, it is cheaper to widen `b` in the registers, again for every few rows, than once in memory.
inline constexpr int64_t kMaxDirectRows = 12;

/// Computes a * b in float32, where `a` has dense rows.
void multiply(const Kernels& kernels, Scratch& scratch, const Matrix& a, const QuantizedPanels& b, int64_t rows,
              int64_t columns, const Epilogue& epilogue);

/// Computes (a - its zeros) * b. The sums are exact in int32, and are then scaled. `b` has one group, and whole zeros.
void multiply(const Kernels& kernels, Scratch& scratch, const IntegerRows& a, const QuantizedPanels& b, int64_t rows,
              int64_t columns, const Epilogue& epilogue);

}  // namespace lowbeam::cpu
