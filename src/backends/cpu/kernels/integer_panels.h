#pragma once

#include <cstdint>

#include "backends/cpu/kernels/kernels.h"
#include "base/checked.h"
#include "base/nibbles.h"

namespace lowbeam::cpu {

/// A right operand of int8 or uint8, packed at 8, 5 or 4 bits per element into panels as wide as float panels.
///
/// A panel consists of rows of 32-bit words. A word holds 4 or 8 consecutive elements of one column as unsigned fields,
/// offset so that `lowest()` is 0. With 8 fields, the first four are the low nibbles of the word's bytes. An extra last
/// row holds the sum of each column's fields.
///
/// With 5 bits, every 32 elements are four words of nibbles, and then a word whose bit 8 * (i % 4) + i / 4 is the top
/// bit of element i. That needs uint8 and a depth that is a multiple of 32, and leaves the last row unused.
struct IntegerPanels {
  /// The depth is padded to a multiple of this with zero fields. The last panel is padded to full width likewise.
  static constexpr int64_t kGranule = 8;

  uint32_t* words = nullptr;
  DType dtype = DType::kI8;
  int bits = 8;
  int64_t depth = 0;
  int64_t width = 0;

  /// The bit offset, within its word, of the field for this row of the matrix.
  static constexpr int shift_of(int64_t row, int bits) {
    return static_cast<int>(row % 4 * 8 + row / 4 % (8 / bits) * 4);
  }

  int lowest() const { return bits == 4 ? lowest_nibble(dtype) : lowest_byte(dtype); }
  int64_t padded_depth() const { return round_up(depth, kGranule); }
  int64_t word_rows() const { return padded_depth() * bits / 32; }
  uint32_t* sums() const { return words + word_rows() * width; }

  /// An element of the first panel.
  uint32_t field(int64_t row, int64_t column) const;

  IntegerPanels from(int64_t column) const { return {words + column * (word_rows() + 1), dtype, bits, depth, width}; }
  /// Skips this many matrices of a stack, each with `columns` columns.
  IntegerPanels after(int64_t matrices, int64_t columns) const { return from(matrices * round_up(columns, width)); }
  int64_t word_count(int64_t columns) const { return round_up(columns, width) * (word_rows() + 1); }
};

/// The elements must fit in `to.bits` bits.
void pack(const Kernels& kernels, const Matrix& from, const IntegerPanels& to, int64_t columns);
void unpack(const Kernels& kernels, const IntegerPanels& from, const Matrix& to, int64_t columns);

}  // namespace lowbeam::cpu
