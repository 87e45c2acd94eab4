// Matrix multiplication with a quantized right operand, one block of the result at a time.
#pragma once

#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/integer_panels.h"

namespace lowbeam::cpu {

/// A packed right operand, (integers - zero) * scale. `scale` and `zero` have one row for each quantization group of
/// the integers' rows, and are float32, half precision or 8-bit. Either there is one group, or the group size is a
/// multiple of `IntegerPanels::kGranule`.
struct QuantizedPanels {
  IntegerPanels integers;
  Panels scale;
  Panels zero;

  int64_t group_size() const { return scale.depth == 1 ? integers.padded_depth() : integers.depth / scale.depth; }
  QuantizedPanels from(int64_t column) const { return {integers.from(column), scale.from(column), zero.from(column)}; }
};

/// A quantized left operand, as `prepare_rows` or `round_row` packs it. Each row's words are followed by its `Tail`.
struct IntegerRows {
  struct Tail {
    uint32_t sum;
    uint32_t zero;
    /// The term in this row alone that `add_crossed` adds to each sum, and that is subtracted afterwards.
    uint32_t excess;
    float scale;
    /// Set if the row has no finite scale, as when it holds an infinity or a NaN. These floats are multiplied instead.
    float* unquantized = nullptr;
  };

  static constexpr int64_t kTailWords = sizeof(Tail) / sizeof(uint32_t);

  /// The lengths of the blocks that there are kernels for, with weights of 8 and of 4 bits.
  static constexpr int64_t kByteBlock = 64;
  static constexpr int64_t kNibbleBlock = 32;
  /// The most rows that a kernel gets at once. They stay in L2, with their sums, while the panels stream past.
  static constexpr int64_t kMaxBand = 96;

  uint32_t* words;
  int64_t stride;
  /// How many elements share a scale, or 0 if a whole row does. With blocks, only `unquantized` of the tail is used.
  int64_t block = 0;

  static const BlockKernels& block_kernels(const Kernels& kernels, int64_t block) {
    return block == kNibbleBlock ? kernels.quantized.nibble_blocks : kernels.quantized.byte_blocks;
  }

  /// An odd number of cache lines, so that the rows of a tile do not compete for one set of the cache.
  static int64_t stride_for(const Kernels& kernels, int64_t depth, int64_t block = 0) {
    const int64_t words = block == 0 ? round_up(depth, IntegerPanels::kGranule) / kernels.quantized.integers_per_word
                                     : ceil_quotient(depth, block) * block_kernels(kernels, block).block_words;
    return round_up(words + kTailWords, 16) | 16;
  }

  IntegerRows from(int64_t row) const { return {words + row * stride, stride, block}; }
  Tail& tail(int64_t row) const { return *reinterpret_cast<Tail*>(from(row + 1).words - kTailWords); }
};

/// Quantizes floats with dense rows, by row or by block as `ir::RoundRows` does, and packs them.
void round_rows(const Kernels& kernels, Scratch& scratch, const Matrix& floats, const IntegerRows& to, int64_t rows,
                int64_t depth);

/// Up to this many rows, it is cheaper to dequantize `b` in registers, once every few rows, than once into memory.
inline constexpr int64_t kMaxDirectRows = 12;

/// Computes a * b in float32, where `a` has dense rows. They are a part of `all_rows`, which selects the kernel.
void multiply(const Kernels& kernels, Scratch& scratch, const Matrix& a, const QuantizedPanels& b, int64_t rows,
              int64_t columns, int64_t all_rows, const Epilogue& epilogue);

/// Computes (a - its zero points) * b. The sums are exact in int32, and are then scaled. Unless `a` has blocks, `b`
/// must have one quantization group and integer zero points.
void multiply(const Kernels& kernels, Scratch& scratch, const IntegerRows& a, const QuantizedPanels& b, int64_t rows,
              int64_t columns, const Epilogue& epilogue);

}  // namespace lowbeam::cpu
