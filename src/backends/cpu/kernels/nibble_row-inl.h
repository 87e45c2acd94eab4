// Multiplies one row of floats by 4-bit weights in integer arithmetic, because converting each weight to a float takes
// longer than loading it.
//
// Each chunk of the row is quantized to 24-bit integers with one scale, which is as precise as a float32 sum of the
// chunk. The three bytes (digits) of those integers are multiplied separately, 32 per instruction.
#if defined(LOWBEAM_NIBBLE_ROW_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOWBEAM_NIBBLE_ROW_INL_H
#undef LOWBEAM_NIBBLE_ROW_INL_H
#else
#define LOWBEAM_NIBBLE_ROW_INL_H
#endif

#include <algorithm>

#include "backends/cpu/kernels/dequantize-inl.h"

#undef LOWBEAM_HAS_NIBBLE_ROW
#define LOWBEAM_HAS_NIBBLE_ROW (HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4)

#if LOWBEAM_HAS_NIBBLE_ROW
HWY_BEFORE_NAMESPACE();
namespace lowbeam::cpu::HWY_NAMESPACE {

class NibbleRow {
 public:
  static bool suits(const QuantizedPanels& b) {
    return b.integers.bits == 4 && b.integers.depth % kChunk == 0 && b.group_size() % kChunk == 0;
  }

  /// `work` has room for twice the row.
  HWY_INLINE NibbleRow(const float* row, int64_t depth, float* work)
      : chunks_(depth / kChunk), digits_(reinterpret_cast<int32_t*>(work)), scales_and_sums_(work + depth) {
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) split(row + chunk * kChunk, chunk);
  }

  /// Multiplies the row by the first panel of `b`.
  HWY_INLINE void multiply(const QuantizedPanels& b, float* out) const {
    const Matrix scales = b.scale.panel(0);
    const Matrix zeros = b.zero.panel(0);
    const int64_t chunks_per_group = b.group_size() / kChunk;
    const auto lowest = static_cast<float>(b.integers.lowest());
    Batch<2> totals = splat_batch<2>(0);
    for (int64_t chunk = 0, group = 0; chunk < chunks_; ++group) {
      const GroupParameters parameters(scales, zeros, group, lowest);
      for (const int64_t end = chunk + chunks_per_group; chunk < end; ++chunk) {
        const Batch<2> sums = each<mul>(sum_products(b.integers.words, chunk), scales_and_sums_[2 * chunk]);
        totals = each<mul_add>(each<minus_product>(sums, parameters.zero, scales_and_sums_[2 * chunk + 1]),
                               parameters.scale, totals);
      }
    }
    store(totals, out);
  }

 private:
  using Shorts = hn::Repartition<int16_t, Floats>;
  using Ints = hn::Vec<Integers>;
  /// A 16-bit lane accumulates half this many products, each at most 15 * 128, so it cannot overflow.
  static constexpr int64_t kChunk = 32;
  static constexpr int kDigits = 3;

#if HWY_TARGET <= HWY_AVX3
  HWY_INLINE static hn::Vec<Shorts> pair_sums(Ints a, Ints b) { return {_mm512_maddubs_epi16(a.raw, b.raw)}; }
  HWY_INLINE static Ints widened(hn::Vec<Shorts> x, int16_t by) {
    return {_mm512_madd_epi16(x.raw, _mm512_set1_epi16(by))};
  }
#elif HWY_TARGET == HWY_AVX2
  HWY_INLINE static hn::Vec<Shorts> pair_sums(Ints a, Ints b) { return {_mm256_maddubs_epi16(a.raw, b.raw)}; }
  HWY_INLINE static Ints widened(hn::Vec<Shorts> x, int16_t by) {
    return {_mm256_madd_epi16(x.raw, _mm256_set1_epi16(by))};
  }
#else
  HWY_INLINE static hn::Vec<Shorts> pair_sums(Ints a, Ints b) { return {_mm_maddubs_epi16(a.raw, b.raw)}; }
  HWY_INLINE static Ints widened(hn::Vec<Shorts> x, int16_t by) { return {_mm_madd_epi16(x.raw, _mm_set1_epi16(by))}; }
#endif

  /// Turns every four elements into four words: their low digits, their middle digits, their high digits, and padding.
  HWY_INLINE void split(const float* x, int64_t chunk) const {
    constexpr float kLargest = 0x7F0000;
    constexpr float kMinScale = 1e-30F;
    HWY_ALIGN static constexpr uint8_t kByDigit[16] = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    Vector largest = splat(kMinScale);
    Vector sum = splat(0);
    for (int64_t i = 0; i < kChunk; i += kLanes) {
      largest = hn::Max(largest, hn::Abs(load(x + i)));
      sum = hn::Add(sum, load(x + i));
    }
    const Vector bound = hn::MaxOfLanes(kFloats, largest);
    scales_and_sums_[2 * chunk] = hn::GetLane(bound) * (1 / kLargest);
    scales_and_sums_[2 * chunk + 1] = sum_of_lanes(sum);  // this propagates a NaN to the result
    const Vector factor = hn::Div(splat(kLargest), bound);
    const Ints halves = hn::Set(kIntegers, 0x808080);
    const auto order = hn::BitCast(kIntegers, hn::LoadDup128(hn::Repartition<uint8_t, Floats>(), kByDigit));
    for (int64_t i = 0; i < kChunk; i += kLanes) {
      const Ints signed_digits = hn::Xor(hn::Add(hn::NearestInt(hn::Mul(load(x + i), factor)), halves), halves);
      hn::StoreU(hn::TableLookupBytes(signed_digits, order), kIntegers, digits_ + chunk * kChunk + i);
    }
  }

  HWY_INLINE Batch<2> sum_products(const uint32_t* panel, int64_t chunk) const {
    const auto* words = reinterpret_cast<const int32_t*>(panel) + chunk * (kChunk / 8) * kPanelWidth;
    const int32_t* digits = digits_ + chunk * kChunk;
    const Ints mask = hn::Set(kIntegers, 0x0F0F0F0F);
    hn::Vec<Shorts> sums[2 * kDigits];
#pragma GCC unroll 8
    for (int four = 0; four < kChunk / 4; ++four) {
      const int32_t* row = words + four / 2 * kPanelWidth;
      if (four % 2 == 0) prefetch_ahead(row);
#pragma GCC unroll 6
      for (int i = 0; i < 2 * kDigits; ++i) {
        const Ints both = hn::LoadU(kIntegers, row + i % 2 * kLanes);
        const Ints fields = hn::And(four % 2 == 0 ? both : hn::ShiftRight<4>(both), mask);
        const auto products = pair_sums(fields, hn::Set(kIntegers, digits[4 * four + i / 2]));
        sums[i] = four == 0 ? products : hn::Add(sums[i], products);
        asm("" : "+v"(sums[i].raw));  // otherwise GCC reorders the sums and spills
      }
    }
    const auto joined = [&](int half) HWY_ATTR {
      const Vector low = hn::ConvertTo(kFloats, hn::Add(widened(sums[half], 1), widened(sums[2 + half], 256)));
      return hn::MulAdd(hn::ConvertTo(kFloats, widened(sums[4 + half], 1)), splat(0x1p16F), low);
    };
    return {joined(0), joined(1)};
  }

  int64_t chunks_;
  int32_t* digits_;
  /// For each chunk, its scale and the sum of its floats.
  float* scales_and_sums_;
};

}  // namespace lowbeam::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
