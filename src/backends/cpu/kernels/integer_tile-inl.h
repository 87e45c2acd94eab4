// The register tile of the integer GEMMs: a few rows of `IntegerRows` times one panel of `IntegerPanels`.
#if defined(LOWBEAM_INTEGER_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOWBEAM_INTEGER_TILE_INL_H
#undef LOWBEAM_INTEGER_TILE_INL_H
#else
#define LOWBEAM_INTEGER_TILE_INL_H
#endif

#include <algorithm>

#include "backends/cpu/kernels/dot-inl.h"
#include "backends/cpu/kernels/quantized_gemm.h"
#include "backends/cpu/kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lowbeam::cpu::HWY_NAMESPACE {

/// With two integers per word, the tile processes two words at a time with `add_crossed`.
template <class Dot>
constexpr bool kIsCrossed = Dot::kPerWord == 2;
/// Two accumulators for each row, plus the operands of a step, fill the registers.
template <class Dot>
constexpr int kIntegerTileRows = kRegisters == 32  ? 12
                                 : kIsCrossed<Dot> ? 4
                                                   : 6;
/// A step multiplies one word of each row. This many steps make an `IntegerPanels::kGranule`.
template <class Dot>
constexpr int kGranuleSteps = IntegerPanels::kGranule / Dot::kPerWord;
/// This many packed words serve `kParts` steps.
template <int kBits>
constexpr int kWordRows = kBits == 5 ? 5 : 1;
template <class Dot, int kBits>
constexpr int kParts = 32 * kWordRows<kBits> / kBits / Dot::kPerWord;
/// The size of the part of a panel that stays in L1 while all rows are multiplied by it.
constexpr int64_t kSlabWords = 6144;
constexpr int64_t kSlabSteps = kSlabWords / kPanelWidth;
constexpr uint32_t kEvenBytes = 0x00FF00FF;

HWY_INLINE Ints load_words(const uint32_t* words) { return hn::BitCast(kIntegers, hn::LoadU(kWords, words)); }
HWY_INLINE void store_words(Ints value, uint32_t* words) { hn::StoreU(hn::BitCast(kWords, value), kWords, words); }

/// Half of a panel's right operand for one step, from packed words. If a word becomes two pairs, the even bytes are
/// first.
template <class Dot, int kBits>
HWY_INLINE Ints unpacked(const uint32_t* words, int step, int half) {
  const auto masked = [&](int row, int shift, uint32_t mask) HWY_ATTR {
    const auto packed = hn::LoadU(kWords, words + row * kPanelWidth + half * kLanes);
    const auto moved = shift == 0  ? packed
                       : shift > 0 ? hn::ShiftRightSame(packed, shift)
                                   : hn::ShiftLeftSame(packed, -shift);
    return hn::BitCast(kIntegers, hn::And(moved, hn::Set(kWords, mask)));
  };
  if constexpr (kBits == 5) {
    return hn::Or(masked(step / 2, step % 2 * 4, 0x0F0F0F0FU), masked(4, step - 4, 0x10101010U));
  } else {
    const int part = step % kParts<Dot, kBits>;
    return masked(step / kParts<Dot, kBits>, Dot::kPerWord == 2 ? part % 2 * 8 + part / 2 * 4 : part * 4,
                  (kBits == 4 ? 0x0F0F0F0FU : ~0U) & (Dot::kPerWord == 2 ? kEvenBytes : ~0U));
  }
}

/// Sums over the right operand alone, for each column of a panel.
template <class Dot>
struct ColumnTerms {
  /// The term that `add_crossed` adds.
  Ints crossed[2];
  Ints fields[2];

  HWY_INLINE ColumnTerms()
      : crossed{hn::Zero(kIntegers), hn::Zero(kIntegers)}, fields{hn::Zero(kIntegers), hn::Zero(kIntegers)} {}

  /// Pairs are summed in 16 bits, which hold 128 steps.
  HWY_INLINE void add_fields(Ints right, int half) {
    fields[half] =
        kIsCrossed<Dot> ? hn::Add(fields[half], right) : Dot::add(fields[half], right, hn::Set(kIntegers, 0x01010101));
  }

  HWY_INLINE Vector sum_of_fields(int half) const {
    if constexpr (kIsCrossed<Dot>) return hn::ConvertTo(kFloats, Dot::widened(fields[half]));
    return hn::ConvertTo(kFloats, fields[half]);
  }
};

/// Unpacks fields into the words that `IntegerTile::add_spread` reads, unless they are in that form already.
template <class Dot, int kBits, bool kSumsFields = false>
HWY_INLINE void spread(const uint32_t* words, int64_t steps, uint32_t* out, ColumnTerms<Dot>& terms) {
  constexpr int kSteps = kParts<Dot, kBits>;
  for (int64_t step = 0; step < steps;
       step += kSteps, words += kWordRows<kBits> * kPanelWidth, out += kSteps * kPanelWidth) {
    for (int row = 0; row < kWordRows<kBits>; ++row) __builtin_prefetch(words + row * kPanelWidth + 8 * kCacheLine);
    Ints parts[2 * kSteps];
#pragma GCC unroll 16
    for (int i = 0; i < 2 * kSteps; ++i) {
      parts[i] = unpacked<Dot, kBits>(words, i / 2, i % 2);
      if (kSteps > 1) store_words(parts[i], out + i * kLanes);
      if (kSumsFields) terms.add_fields(parts[i], i % 2);
      if (kIsCrossed<Dot> && i / 2 % 2 == 1)
        terms.crossed[i % 2] = Dot::add(terms.crossed[i % 2], parts[i & ~2], parts[i]);
    }
  }
}

template <class Dot, int kRows>
class IntegerTile {
 public:
  /// Indexed by row, and then by the half of the panel.
  Ints sums[2 * kRows];

  HWY_INLINE explicit IntegerTile(const IntegerRows& a) : stride_(opaque(a.stride * int64_t{sizeof(uint32_t)})) {
    for (int i = 0; i < kTriples; ++i) a_[i] = reinterpret_cast<const char*>(a.from(3 * i).words);
  }

  /// The row's next word.
  HWY_INLINE const int32_t* left(int row) const {
    return reinterpret_cast<const int32_t*>(a_[row / 3] + row % 3 * stride_);
  }

  HWY_INLINE void advance(int64_t words) {
    for (const char*& triple : a_) triple = opaque(triple + words * sizeof(uint32_t));
  }

  /// Adds the products of one granule, which starts `first` words ahead in the rows. The sums include the terms of
  /// `add_crossed`.
  HWY_INLINE void add_spread(const uint32_t* b, int first = 0) {
#pragma GCC unroll 2
    for (int step = 0; step < kGranuleSteps<Dot>; step += kIsCrossed<Dot> ? 2 : 1) {
      const auto right = [&](int index) HWY_ATTR { return load_words(b + step * kPanelWidth + index * kLanes); };
#pragma GCC unroll 24
      for (int i = 0; i < 2 * kRows; ++i) {
        const int32_t* words = left(i / 2) + first + step;
        if constexpr (kIsCrossed<Dot>) {
          sums[i] = Dot::add_crossed(sums[i], right(i % 2), right(2 + i % 2), hn::Set(kIntegers, words[0]),
                                     hn::Set(kIntegers, words[1]));
        } else {
          sums[i] = Dot::add(sums[i], right(i % 2), hn::Set(kIntegers, words[0]));
        }
      }
    }
  }

  /// The same for the granule at `index` of a `b` that is still packed. It adds nothing but the products, and for 8
  /// bits, the fields to `terms`.
  template <int kBits>
  HWY_INLINE void add_packed(const uint32_t* b, int index, int first, ColumnTerms<Dot>& terms) {
#pragma GCC unroll 4
    for (int step = 0; step < kGranuleSteps<Dot>; ++step) {
      const int in_b = index * kGranuleSteps<Dot> + step;
      const Ints right[] = {unpacked<Dot, kBits>(b, in_b, 0), unpacked<Dot, kBits>(b, in_b, 1)};
      if (kBits == 8) terms.add_fields(right[0], 0), terms.add_fields(right[1], 1);
#pragma GCC unroll 24
      for (int i = 0; i < 2 * kRows; ++i) {
        sums[i] = Dot::add(sums[i], right[i % 2], hn::Set(kIntegers, left(i / 2)[first + step]));
      }
    }
  }

 private:
  /// One pointer serves three rows, since an address may add the stride once or twice.
  static constexpr int kTriples = (kRows + 2) / 3;

  int64_t stride_;
  const char* a_[kTriples];
};

/// Calls `multiply(row, height)` for tiles of about equal height. It prefetches `next` a little for each tile, which
/// hides the memory latency behind the arithmetic. With `fills_tiles`, all but the last have the full height.
HWY_INLINE void for_each_tile(int64_t rows, int64_t max_height, bool fills_tiles, const Lookahead& next,
                              const EpiloguePrefetches& prefetches, const auto& multiply) {
  constexpr int64_t kMaxPrefetchBytes = 32 * kCacheLine;
  const int64_t tiles = ceil_quotient(rows, max_height);
  const int64_t share = std::min(round_up(next.length / tiles, kCacheLine), kMaxPrefetchBytes);
  const int64_t min_height = rows / tiles;
  const int64_t taller = rows % tiles;
  for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
    for (int64_t offset = 0; offset < share; offset += kCacheLine) prefetch(next.start + tile * share + offset);
    const int64_t height = fills_tiles ? std::min(max_height, rows - row) : min_height + (tile < taller ? 1 : 0);
    prefetch_tile(prefetches, row, height, 0, kPanelWidth);
    multiply(row, height);
    row += height;
  }
}

}  // namespace lowbeam::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
