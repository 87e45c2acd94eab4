// Kernels for instructions that only some processors have: AMX, AVX512-BF16, and Arm's BFMMLA and I8MM.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace lowbeam::cpu {

/// Multiplies bfloat16 by bfloat16, into float32 sums. It may flush subnormal numbers to 0.
struct BFloat16Unit {
  std::string_view name;
  int64_t tile_rows;
  int64_t tile_columns;
  /// `b` is [depth / fold, tile_columns, fold].
  int64_t fold;
  int64_t depth_multiple;
  /// c += a * b, for one whole tile. Strides count elements.
  void (*multiply)(const uint16_t* a, int64_t a_stride, const uint16_t* b, int64_t depth, float* c, int64_t c_stride);
};

/// The integer products of a whole tile of `IntegerRows` with a panel, with four bytes to a word.
struct IntegerTileMatMul {
  const uint32_t* a;
  int64_t a_stride;
  const uint32_t* b;
  /// The number of words to multiply in each row, which is even.
  int64_t steps;
  /// They are in blocks of this many, which are `block_stride` apart in `a`.
  int64_t block_steps;
  int64_t block_stride;
  /// Receives [block, row, column].
  int32_t* sums;
};

/// There is a function for rows with one scale, and one for rows in blocks. Each replaces the processor's dot product
/// in that kernel, so it must take the same bytes as signed or unsigned.
struct IntegerUnit {
  using Multiply = void (*)(const IntegerTileMatMul&);

  std::string_view name;
  int64_t tile_rows;
  int64_t tile_columns;
  Multiply for_rows;
  Multiply for_blocks;
};

/// Those that this processor has. For AMX this asks the system for its registers, so call them only when needed.
std::vector<BFloat16Unit> available_bfloat16_units();
std::vector<IntegerUnit> available_integer_units();

}  // namespace lowbeam::cpu
