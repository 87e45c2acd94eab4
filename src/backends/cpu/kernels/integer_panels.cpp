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
void pack_panel(const Matrix& from, const IntegerPanels& to, int64_t columns) {
  const auto* source = from.at<const uint8_t>(0);
  if (from.row_stride == 1) {
    pack_panel<kBits>(source, One(), from.column_stride, to, columns);
  } else if (from.column_stride == 1) {
    pack_panel<kBits>(source, from.row_stride, One(), to, columns);
  } else {
    pack_panel<kBits>(source, from.row_stride, from.column_stride, to, columns);
  }
}

}  // namespace

void pack(const Kernels& /*kernels*/, const Matrix& from, const IntegerPanels& to, int64_t columns) {
  for (int64_t column = 0; column < columns; column += to.width) {
    const int64_t width = std::min(to.width, columns - column);
    to.bits == 4 ? pack_panel<4>(from.from(0, column), to.from(column), width)
                 : pack_panel<8>(from.from(0, column), to.from(column), width);
  }
}

void unpack(const Kernels& /*kernels*/, const IntegerPanels& from, const Matrix& to, int64_t columns) {
  const int log_fields = from.bits == 4 ? 3 : 2;
  const uint32_t field = (1U << from.bits) - 1;
  for (int64_t column = 0; column < columns; ++column) {
    const uint32_t* words = from.from(column / from.width * from.width).words + column % from.width;
    auto* target = to.at<uint8_t>(0, column);
    for (int64_t row = 0; row < from.depth; ++row) {
      const int shift = from.bits == 4 ? IntegerPanels::shift_of(row, 4) : IntegerPanels::shift_of(row, 8);
      const uint32_t word = words[(row >> log_fields) * from.width];
      target[row * to.row_stride] = static_cast<uint8_t>((word >> shift & field) + from.lowest());
    }
  }
}

}  // namespace lowbeam::cpu
