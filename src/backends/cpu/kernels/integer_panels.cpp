#include "backends/cpu/kernels/integer_panels.h"

#include <algorithm>
#include <type_traits>

namespace lowbeam::cpu {
namespace {

using One = std::integral_constant<int64_t, 1>;

/// Passing a stride as `One` makes it a compile-time constant, so that the compiler reads whole words or vectors.
template <int kBits>
void pack_panel(const uint8_t* source, auto row_stride, auto column_stride, const IntegerPanels& to, int64_t columns) {
  constexpr int64_t kFields = 32 / kBits;
  constexpr uint32_t kEachByte = 0x01010101;
  constexpr uint32_t kField = (1U << kBits) - 1;
  const auto flip = static_cast<uint32_t>(-to.lowest());
  const int64_t whole = to.depth / kFields;
  const int64_t width = to.width;
  for (int64_t row = 0; row < whole; ++row) {
    uint32_t* __restrict words = to.words + row * width;
    for (int64_t column = 0; column < columns; ++column) {
      const auto four = [&](int64_t first) {
        const uint8_t* byte = source + (row * kFields + first) * row_stride + column * column_stride;
        const uint32_t word = uint32_t{byte[0]} | uint32_t{byte[row_stride]} << 8 |
                              uint32_t{byte[2 * row_stride]} << 16 | uint32_t{byte[3 * row_stride]} << 24;
        return (word ^ flip * kEachByte) & kField * kEachByte;
      };
      words[column] = kBits == 8 ? four(0) : four(0) | four(4) << 4;
    }
    std::fill(words + columns, words + width, 0);
  }
  std::fill(to.words + whole * width, to.sums() + width, 0);
  for (int64_t row = whole * kFields; row < to.depth; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const uint32_t field = (source[row * row_stride + column * column_stride] ^ flip) & kField;
      to.words[whole * width + column] |= field << IntegerPanels::shift_of(row, kBits);
    }
  }

  uint32_t* __restrict sums = to.sums();
  for (int64_t row = 0; row < to.word_rows(); ++row) {
    const uint32_t* __restrict words = to.words + row * width;
    for (int64_t column = 0; column < width; ++column) {
      const uint32_t word = words[column];
      const uint32_t bytes = kBits == 8 ? word : (word & 0x0F0F0F0FU) + (word >> 4 & 0x0F0F0F0FU);
      const uint32_t halves = (bytes & 0x00FF00FFU) + (bytes >> 8 & 0x00FF00FFU);
      sums[column] += (halves & 0xFFFFU) + (halves >> 16);
    }
  }
}

template <int kBits>
void pack_any_panel(const Matrix& from, const IntegerPanels& to, int64_t columns) {
  const auto* source = from.at<const uint8_t>(0);
  if (from.row_stride == 1) {
    pack_panel<kBits>(source, One(), from.column_stride, to, columns);
  } else if (from.column_stride == 1) {
    pack_panel<kBits>(source, from.row_stride, One(), to, columns);
  } else {
    pack_panel<kBits>(source, from.row_stride, from.column_stride, to, columns);
  }
}

/// Where a 5-bit element lies, as the rows and the shifts of its nibble and of its top bit.
struct FiveBits {
  int64_t nibble_row, nibble_shift, top_row, top_shift;

  explicit FiveBits(int64_t index)
      : nibble_row(index / 32 * 5 + index % 32 / 8),
        nibble_shift(IntegerPanels::shift_of(index, 4)),
        top_row(index / 32 * 5 + 4),
        top_shift(index % 4 * 8 + index % 32 / 4) {}
};

void pack_five_bits(const Matrix& from, const IntegerPanels& to, int64_t columns) {
  std::fill(to.words, to.sums() + to.width, 0);
  const int64_t stride = from.row_stride;
  for (int64_t column = 0; column < columns; ++column) {
    const auto* source = from.at<const uint8_t>(0, column);
    for (uint32_t* block = to.words + column; block < to.sums(); block += 5 * to.width) {
      uint32_t tops = 0;
      for (int four = 0; four < 8; ++four, source += 4 * stride) {
        const uint32_t bytes = uint32_t{source[0]} | uint32_t{source[stride]} << 8 |
                               uint32_t{source[2 * stride]} << 16 | uint32_t{source[3 * stride]} << 24;
        block[four / 2 * to.width] |= (bytes & 0x0F0F0F0FU) << four % 2 * 4;
        tops |= (bytes >> 4 & 0x01010101U) << four;
      }
      block[4 * to.width] = tops;
    }
  }
}

}  // namespace

uint32_t IntegerPanels::field(int64_t row, int64_t column) const {
  if (bits == 8) return words[row / 4 * width + column] >> shift_of(row, 8) & 255;
  if (bits == 4) return words[row / 8 * width + column] >> shift_of(row, 4) & 15;
  const FiveBits place(row);
  return (words[place.nibble_row * width + column] >> place.nibble_shift & 15) |
         (words[place.top_row * width + column] >> place.top_shift & 1) << 4;
}

void pack(const Kernels& /*kernels*/, const Matrix& from, const IntegerPanels& to, int64_t columns) {
  for (int64_t column = 0; column < columns; column += to.width) {
    const int64_t width = std::min(to.width, columns - column);
    const auto pack_one = to.bits == 4 ? pack_any_panel<4> : to.bits == 5 ? pack_five_bits : pack_any_panel<8>;
    pack_one(from.from(0, column), to.from(column), width);
  }
}

void unpack(const Kernels& /*kernels*/, const IntegerPanels& from, const Matrix& to, int64_t columns) {
  for (int64_t column = 0; column < columns; ++column) {
    const IntegerPanels panel = from.from(column / from.width * from.width);
    const int64_t within = column % from.width;
    auto* target = to.at<uint8_t>(0, column);
    for (int64_t row = 0; row < from.depth; ++row) {
      target[row * to.row_stride] = static_cast<uint8_t>(panel.field(row, within) + panel.lowest());
    }
  }
}

}  // namespace lowbeam::cpu
