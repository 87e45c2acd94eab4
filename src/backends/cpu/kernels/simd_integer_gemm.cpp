// The 8-bit integer GEMM, which accumulates exactly in int32.
//
// The tile multiplies the bytes as they are stored, and the zero points are corrected for afterwards:
// sum((a - za) * (b - zb)) = sum(a * b) - zb * sum(a) - za * (sum(b) - depth * zb). Any step may wrap; the result fits.
#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "backends/cpu/kernels/install.h"
#include "backends/cpu/kernels/quantized_gemm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/simd_integer_gemm.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/integer_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lowbeam::cpu::HWY_NAMESPACE {
namespace {

/// c = a * b, or c += a * b, for one panel.
struct WordMatMul {
  IntegerRows a;
  const uint32_t* b;
  int64_t steps;
  int32_t* c;
  int64_t c_stride;
  bool accumulate;
  IntegerUnit::Multiply unit;
};

template <class Dot, int kRows>
void multiply_tile(const WordMatMul& matmul, int64_t first_row) {
  int32_t* c = matmul.c + first_row * matmul.c_stride;
  IntegerTile<Dot, kRows> tile(matmul.a.from(first_row));
#pragma GCC unroll 24
  for (int i = 0; i < 2 * kRows; ++i) {
    tile.sums[i] =
        matmul.accumulate ? hn::LoadU(kIntegers, c + i / 2 * matmul.c_stride + i % 2 * kLanes) : hn::Zero(kIntegers);
  }
  const uint32_t* b = matmul.b;
#pragma GCC unroll 1
  for (const uint32_t* end = b + matmul.steps * kPanelWidth; b < end;
       b = opaque(b + kGranuleSteps<Dot> * kPanelWidth)) {
    tile.add_spread(b);
    tile.advance(kGranuleSteps<Dot>);
  }
#pragma GCC unroll 24
  for (int i = 0; i < 2 * kRows; ++i) hn::StoreU(tile.sums[i], kIntegers, c + i / 2 * matmul.c_stride + i % 2 * kLanes);
}

template <class Dot, int... kIndex>
constexpr auto tiles_by_height(std::integer_sequence<int, kIndex...> /*heights*/) {
  return std::array{&multiply_tile<Dot, kIndex + 1>...};
}

template <class Dot>
void multiply_slab(const WordMatMul& matmul, int64_t rows, Lookahead next, const EpiloguePrefetches& prefetches) {
  static constexpr auto kTiles = tiles_by_height<Dot>(std::make_integer_sequence<int, kIntegerTileRows<Dot>>());
  constexpr int kRows = kIntegerTileRows<Dot>;
  const bool has_unit = matmul.unit != nullptr && matmul.steps > 0;
  for_each_tile(rows, kRows, has_unit, next, prefetches, [&](int64_t row, int64_t height) HWY_ATTR {
    if (!has_unit || height < kRows) return kTiles[height - 1](matmul, row);
    HWY_ALIGN int32_t sums[kRows * kPanelWidth];
    matmul.unit({matmul.a.from(row).words, matmul.a.stride, matmul.b, matmul.steps, matmul.steps, 0, sums});
    for (int i = 0; i < 2 * kRows; ++i) {
      int32_t* c = matmul.c + (row + i / 2) * matmul.c_stride + i % 2 * kLanes;
      const Ints earlier = matmul.accumulate ? hn::LoadU(kIntegers, c) : hn::Zero(kIntegers);
      hn::StoreU(hn::Add(earlier, hn::Load(kIntegers, sums + i * kLanes)), kIntegers, c);
    }
  });
}

/// Converts a panel's int32 sums to floats in place, applying the zero points and the scales.
void dequantize_sums(const IntegerRows a, const QuantizedPanels& b, const Ints* crossed, const Matrix c, int64_t rows) {
  const auto word = [](int64_t value) HWY_ATTR { return hn::Set(kWords, static_cast<uint32_t>(value)); };
  for (int64_t column = 0; column < kPanelWidth; column += kLanes) {
    const Vector scale = load(b.scale.panel(0), 0, column);
    const auto given_zero = hn::BitCast(kWords, hn::ConvertTo(kIntegers, load(b.zero.panel(0), 0, column)));
    const auto zero = hn::Sub(given_zero, word(b.integers.lowest()));
    const auto term = hn::BitCast(kWords, crossed[column / kLanes]);
    const auto surplus = hn::Sub(hn::LoadU(kWords, b.integers.sums() + column), hn::Mul(zero, word(b.integers.depth)));
    for (int64_t row = 0; row < rows; ++row) {
      const IntegerRows::Tail& tail = a.tail(row);
      float* element = static_cast<float*>(c.data) + row * c.row_stride + column;
      const auto of_zeros = hn::Add(hn::Mul(zero, word(tail.sum)), hn::Mul(surplus, word(tail.zero)));
      const auto sum = hn::Sub(hn::BitCast(kWords, load(element)), hn::Add(of_zeros, hn::Add(term, word(tail.excess))));
      store(hn::Mul(hn::ConvertTo(kFloats, hn::BitCast(kIntegers, sum)), hn::Mul(scale, splat(tail.scale))), element);
    }
  }
}

template <class Dot>
void multiply_integers(const IntegerRows& a, const QuantizedPanels& b, const Matrix& out, int64_t rows, int64_t columns,
                       const EpiloguePrefetches& prefetches, IntegerUnit::Multiply unit) {
  HWY_ALIGN uint32_t slab[kSlabWords];
  const int64_t steps = b.integers.padded_depth() / Dot::kPerWord;
  const int64_t parts = 32 / b.integers.bits / Dot::kPerWord;
  const int64_t thickness = round_up(ceil_quotient(steps, std::max<int64_t>(ceil_quotient(steps, kSlabSteps), 1)), 4);
  for (int64_t column = 0; column < columns; column += kPanelWidth) {
    const QuantizedPanels panel = b.from(column);
    ColumnTerms<Dot> terms;
    // Even a depth of 0 gets one slab, so that the sums are zeroed.
    for (int64_t start = 0; start == 0 || start < steps; start += std::max<int64_t>(thickness, 1)) {
      const int64_t length = std::min(thickness, steps - start);
      const uint32_t* words = panel.integers.words + start / parts * kPanelWidth;
      if (parts > 1)
        b.integers.bits == 4 ? spread<Dot, 4>(words, length, slab, terms) : spread<Dot, 8>(words, length, slab, terms);
      const int64_t bytes = length / parts * kPanelWidth * int64_t{sizeof(uint32_t)};
      multiply_slab<Dot>({{a.words + start, a.stride},
                          parts > 1 ? slab : words,
                          length,
                          out.at<int32_t>(0, column),
                          out.row_stride,
                          start > 0,
                          unit},
                         rows, {reinterpret_cast<uintptr_t>(words) + bytes, 0, bytes},
                         start + length < steps ? EpiloguePrefetches() : prefetches.from(0, column));
    }
    dequantize_sums(a, panel, terms.crossed, out.from(0, column), rows);
  }
}

template <class Dot>
void prepare_rows(const Matrix& bytes, const Matrix& zeros, const IntegerRows& to, int64_t rows, int64_t depth) {
  constexpr uint32_t kEachByte = 0x01010101;
  /// The tile reads each byte as its unsigned value minus this.
  constexpr int64_t kBias = Dot::kIsLeftSigned ? 128 : 0;
  const auto to_unsigned = static_cast<uint32_t>(-lowest_byte(bytes.dtype)) * kEachByte;
  const int64_t quads = round_up(depth, IntegerPanels::kGranule) / 4;
  for (int64_t row = 0; row < rows; ++row) {
    const auto* __restrict source = bytes.at<const uint8_t>(row);
    uint32_t* __restrict words = to.from(row).words;
    uint32_t sum = 0;
    uint32_t term = 0;
    const auto put = [&](int64_t index, uint32_t quad) HWY_ATTR {
      const uint32_t even = quad & kEvenBytes;
      const uint32_t odd = quad >> 8 & kEvenBytes;
      sum += ((even + odd) & 0xFFFFU) + ((even + odd) >> 16);
      if constexpr (Dot::kPerWord == 2) {
        term += (even & 0xFFFFU) * (odd & 0xFFFFU) + (even >> 16) * (odd >> 16);
        words[2 * index] = even;
        words[2 * index + 1] = odd;
      } else {
        words[index] = quad ^ kBias * kEachByte;
      }
    };
    for (int64_t index = 0; index < depth / 4; ++index) {
      uint32_t quad = 0;
      std::memcpy(&quad, source + 4 * index, 4);
      put(index, quad ^ to_unsigned);
    }
    for (int64_t index = depth / 4; index < quads; ++index) {
      uint32_t quad = 0;
      for (int64_t i = 4 * index; i < depth; ++i) quad |= ((source[i] ^ to_unsigned) & 255U) << i % 4 * 8;
      put(index, quad);
    }
    const int64_t zero = ((*zeros.at<const uint8_t>(row) ^ to_unsigned) & 255U) - kBias;
    to.tail(row) = {static_cast<uint32_t>(sum - kBias * depth), static_cast<uint32_t>(zero), term, 1};
  }
}

template <class Dot>
void install_with(QuantizedKernels& kernels) {
  kernels.integers_per_word = Dot::kPerWord;
  kernels.speed = Dot::kSpeed;
  kernels.tile_rows = kIntegerTileRows<Dot>;
  kernels.prepare_rows = prepare_rows<Dot>;
  kernels.multiply_integers = multiply_integers<Dot>;
}

void install(Kernels& kernels) { install_with<BaselineDot>(kernels.quantized); }

bool install_native([[maybe_unused]] Kernels& kernels) {
#if LOWBEAM_MAY_HAVE_NATIVE_DOT
  if (NativeDot::is_available()) {
    install_with<NativeDot>(kernels.quantized);
    return true;
  }
#endif
  return false;
}

}  // namespace
}  // namespace lowbeam::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lowbeam::cpu {
HWY_EXPORT(install);
HWY_EXPORT(install_native);
bool install_native_integer_gemm(Kernels& kernels) { return HWY_DYNAMIC_DISPATCH(install_native)(kernels); }
void install_simd_integer_gemm(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace lowbeam::cpu
#endif
