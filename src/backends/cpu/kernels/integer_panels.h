#pragma once

#include <cstdint>

#include "backends/cpu/kernels/kernels.h"
#include "base/checked.h"
#include "base/nibbles.h"

namespace lowbeam::cpu {

/// A right-hand matrix of int8 or uint8, at 8 or 4 bits each, in panels as wide as a float one's.
///
/// A panel is rows of 32-bit words. A word holds 4 or 8 neighbours of one column as unsigned fields, counted from
/// `lowest()`; of 8, the first four are the low halves of its bytes. A last row holds the sum of each column's fields.
struct IntegerPanels {
  /// The depth is filled up to a multiple of this with fields of 0, and so is the last panel's width.
  static constexpr int64_t kGranule = 8;

  uint32_t* words = nullptr;
  DType dtype = DType::kI8;
  int bits = 8;
  int64_t depth = 0;
  int64_t width = 0;

  /// Where in its word the field for this row of the matrix lies.
  static constexpr int shift_of(int64_t row, int bits) {
    return static_cast<int>(row % 4 * 8 + row / 4 % (8 / bits) * 4);
  }

  int lowest() const { return bits == 4 ? lowest_nibble(dtype) : lowest_byte(dtype); }
  int64_t padded_depth() const { return round_up(depth, kGranule); }
  int64_t word_rows() const { return padded_depth() * bits / 32; }
  uint32_t* sums() const { return words + word_rows() * width; }

  IntegerPanels from(int64_t column) const { return {words + column * (word_rows() + 1), dtype, bits, depth, width}; }
  /// Where a stack goes on after so many matrices of this many columns.
  IntegerPanels after(int64_t matrices, int64_t columns) const { return from(matrices * round_up(columns, width)); }
  int64_t word_count(int64_t columns) const { return round_up(columns, width) * (word_rows() + 1); }
};

/// The elements must fit in the bits.
void pack(const Kernels& kernels, const Matrix& from, const IntegerPanels& to, int64_t columns);
void unpack(const Kernels& kernels, const IntegerPanels& from, const Matrix& to, int64_t columns);

}  // namespace lowbeam::cpu
