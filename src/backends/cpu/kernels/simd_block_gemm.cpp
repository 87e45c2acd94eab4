// The integer GEMM whose left operand has a scale for each block of the depth. A block's sum is exact in int32. It is
// then converted, scaled, and added to a float32 total.
#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <utility>

#include "backends/cpu/kernels/install.h"
#include "backends/cpu/kernels/quantized_gemm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/simd_block_gemm.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/dequantize-inl.h"
#include "backends/cpu/kernels/integer_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lowbeam::cpu::HWY_NAMESPACE {
namespace {

/// Up to this many rows, it is cheaper to unpack the weights in registers than to spread them into memory first.
constexpr int kMaxPackedRows = 4;

/// The words before each block of a row. A block's result is (sum - factor * a column's note) * scale * the column's
/// scale. Both terms of the difference are exact floats, and so is the difference.
enum Header : uint8_t { kScale, kFactor, kFirstSum, kFirstCrossedSum, kHeaderWords };

/// For one block of a panel.
struct ColumnNotes {
  float scales[kPanelWidth];
  float notes[kPanelWidth];
  uint32_t crossed[kPanelWidth];
};

/// totals += a * b, for some blocks of one panel.
struct BlockMatMul {
  IntegerRows a;
  const uint32_t* b;
  const ColumnNotes* notes;
  int64_t granules;
  float* totals;
};

HWY_INLINE void put(float value, uint32_t* word) { *word = std::bit_cast<uint32_t>(value); }
HWY_INLINE float float_at(const int32_t* word) { return std::bit_cast<float>(*word); }

HWY_INLINE void store_bytes(Ints integers, uint32_t* words, int64_t index) {
  const hn::Rebind<int8_t, Floats> bytes;
  hn::StoreU(hn::DemoteTo(bytes, integers), bytes, reinterpret_cast<int8_t*>(words) + index);
}

/// A block's range, widened to include 0.
template <int64_t kLength>
struct Extremes {
  float low;
  float high;

  /// Adds a NaN to `poison` if the block is not finite.
  HWY_INLINE Extremes(const float* x, Vector& poison) {
    Vector lowest = splat(0);
    Vector highest = splat(0);
    Vector zeros = splat(0);
    for (int64_t i = 0; i < kLength; i += kLanes) {
      lowest = hn::Min(lowest, load(x + i));
      highest = hn::Max(highest, load(x + i));
      zeros = hn::Or(zeros, hn::Sub(load(x + i), load(x + i)));
    }
    poison = hn::Or(poison, zeros);
    low = hn::GetLane(hn::MinOfLanes(kFloats, lowest));
    high = max_of_lanes(highest);
  }
};

/// Asymmetric blocks, for symmetric 8-bit weights. The factor is the zero point, and a note the sum of a column's
/// fields.
template <class Dot>
struct ByteBlocks {
  static constexpr int64_t kLength = IntegerRows::kByteBlock;

  /// Only `length` elements are multiplied.
  HWY_INLINE static void round(const float* x, const Extremes<kLength>& range, int64_t length, uint32_t* header) {
    constexpr int kUnit = kIsCrossed<Dot> ? 256 : 1;
    const float scale = std::max((range.high - range.low) / 255, std::numeric_limits<float>::min());
    const Ints zeros = hn::Sub(hn::NearestInt(splat(-range.low / scale)), hn::Set(kIntegers, 128));
    const Vector reciprocal = splat(1 / scale);
    Vector sum = splat(0);
    Vector excess = splat(0);
    for (int64_t i = 0; i < kLength; i += kLanes) {
      const Ints unclamped = hn::Add(hn::NearestInt(hn::Mul(load(x + i), reciprocal)), zeros);
      const Ints integers = hn::Min(hn::Max(unclamped, hn::Set(kIntegers, -128)), hn::Set(kIntegers, 127));
      const Vector rounded = hn::ConvertTo(kFloats, integers);
      sum = hn::Add(sum, rounded);
      if constexpr (kIsCrossed<Dot>) {
        excess = hn::MulAdd(rounded, Dot::swap_pairs(rounded), excess);
        Dot::store(integers, reinterpret_cast<int16_t*>(header + kHeaderWords) + i);
      } else {
        store_bytes(integers, header + kHeaderWords, i);
      }
    }
    const int64_t zero = std::clamp(hn::GetLane(zeros), -128, 127);  // a block that is not finite gives any
    const auto total_of = [](Vector terms) HWY_ATTR { return static_cast<int64_t>(sum_of_lanes(terms)); };
    const int64_t first_sum = kUnit * (Dot::kRightBias - 128) * (total_of(sum) - kLength * zero);
    put(scale / kUnit, header + kScale);
    put(static_cast<float>(kUnit * zero), header + kFactor);
    header[kFirstSum] = static_cast<uint32_t>(first_sum);
    if constexpr (kIsCrossed<Dot>) {
      const int64_t twice = total_of(excess) - (kLength - length) * zero * zero;
      header[kFirstCrossedSum] = static_cast<uint32_t>(first_sum - twice * (kUnit * kUnit / 2));
    }
  }
};

/// Symmetric blocks, for weights of 4 or 5 bits. The factor is the block's sum, and a note a column's zero point.
template <class Dot>
struct NibbleBlocks {
  static constexpr int64_t kLength = IntegerRows::kNibbleBlock;
  /// Sums of 16 bits fit only if 5-bit fields are centred. Their first value does that.
  static constexpr bool kHasShortSums = requires(Ints sum) { Dot::widened(sum); };
  static constexpr int kCentre = kHasShortSums ? 16 : 0;

  HWY_INLINE static void round(const float* x, const Extremes<kLength>& range, int64_t /*length*/, uint32_t* header) {
    const float scale = std::max(std::max(range.high, -range.low) / 127, std::numeric_limits<float>::min());
    const Vector reciprocal = splat(1 / scale);
    Ints sum = hn::Zero(kIntegers);
    for (int64_t i = 0; i < kLength; i += kLanes) {
      const Ints integers = hn::NearestInt(hn::Mul(load(x + i), reciprocal));
      sum = hn::Add(sum, integers);
      store_bytes(integers, header + kHeaderWords, i);
    }
    const int64_t total = hn::GetLane(hn::SumOfLanes(kIntegers, sum));
    put(scale, header + kScale);
    put(static_cast<float>(total), header + kFactor);
    if constexpr (kHasShortSums) {
      const auto is_low_half = hn::Eq(hn::And(hn::Iota(kIntegers, 0), hn::Set(kIntegers, 2)), hn::Zero(kIntegers));
      const int64_t low = hn::GetLane(hn::SumOfLanes(kIntegers, hn::IfThenElseZero(is_low_half, sum)));
      header[kFirstSum] = static_cast<uint16_t>(-kCentre * low) | static_cast<uint32_t>(-kCentre * (total - low)) << 16;
    }
  }
};

template <class Dot, class Blocks>
bool round_row(const float* x, int64_t depth, uint32_t* words) {
  constexpr int64_t kBlockWords = kHeaderWords + Blocks::kLength / Dot::kPerWord;
  Vector poison = splat(0);
  for (; depth >= Blocks::kLength; depth -= Blocks::kLength, x += Blocks::kLength, words += kBlockWords) {
    Blocks::round(x, {x, poison}, Blocks::kLength, words);
  }
  if (depth > 0) {
    std::array<float, Blocks::kLength> padded{};
    std::copy_n(x, depth, padded.begin());
    Blocks::round(padded.data(), {padded.data(), poison}, round_up(depth, IntegerPanels::kGranule), words);
  }
  return sum_of_lanes(poison) == 0;
}

template <class Dot, int kBits>
class BlockGemm {
 public:
  static void multiply(const IntegerRows& a, const QuantizedPanels& b, const Matrix& out, int64_t rows, int64_t columns,
                       const EpiloguePrefetches& prefetches, IntegerUnit::Multiply unit) {
    static constexpr auto kByHeight = packed_by_height(std::make_integer_sequence<int, kMaxPackedRows>());
    if (rows <= kMaxPackedRows) return kByHeight[rows - 1](a, b, out, columns);
    if (rows <= (kBits < 8 ? 2 * kMaxPackedRows : 6)) {  // unpacking twice still costs less
      kByHeight[rows / 2 - 1](a, b, out, columns);
      return kByHeight[rows - rows / 2 - 1](a.from(rows / 2), b, out.from(rows / 2, 0), columns);
    }
    HWY_ALIGN float totals[IntegerRows::kMaxBand * kPanelWidth];
    for (int64_t column = 0; column < columns; column += kPanelWidth) {
      multiply_panel(a, b.from(column), rows, totals, prefetches.from(0, column), unit);
      float* target = out.at<float>(0, column);
      for (int64_t row = 0; row < rows; ++row, target += out.row_stride)
        store(load_batch<2>(totals + row * kPanelWidth), target);
    }
  }

 private:
  static constexpr int kLength = kBits == 8 ? IntegerRows::kByteBlock : IntegerRows::kNibbleBlock;
  static constexpr int kGranules = kLength / IntegerPanels::kGranule;
  static constexpr int kSteps = kLength / Dot::kPerWord;
  /// The words of a panel for one block.
  static constexpr int64_t kPackedWords = kLength * kBits / 32 * kPanelWidth;
  static constexpr int64_t kSpreadWords = kSteps * kPanelWidth;
  static constexpr int64_t kSlabBlocks = kSlabSteps / kSteps * 3 / 4;

  template <int kRows, bool kIsSpread>
  HWY_INLINE static void add_block(IntegerTile<Dot, kRows>& tile, const uint32_t* b, int64_t granules,
                                   ColumnTerms<Dot>& terms) {
    if constexpr (kBits < 8) {  // its blocks are short, and never cut
      for (int64_t row = 0; !kIsSpread && row < kPackedWords; row += kPanelWidth) prefetch_in_stream(b + row);
#pragma GCC unroll 4
      for (int i = 0; i < kGranules; ++i) {
        const int first = kHeaderWords + i * kGranuleSteps<Dot>;
        kIsSpread ? tile.add_spread(b + i * (kSpreadWords / kGranules), first)
                  : tile.template add_packed<kBits>(b, i, first, terms);
      }
    } else {
      constexpr int64_t kWordsOfGranule = (kIsSpread ? kSpreadWords : kPackedWords) / kGranules;
#pragma GCC unroll 1
      for (const uint32_t* end = b + granules * kWordsOfGranule; b < end; b = opaque(b + kWordsOfGranule)) {
        if (!kIsSpread) prefetch_in_stream(b), prefetch_in_stream(b + kPanelWidth);
        kIsSpread ? tile.add_spread(b, kHeaderWords) : tile.template add_packed<kBits>(b, 0, kHeaderWords, terms);
        tile.advance(kGranuleSteps<Dot>);
      }
      tile.advance(-granules * kGranuleSteps<Dot>);
    }
  }

  template <bool kIsSpread>
  HWY_INLINE static Ints first_sum(const int32_t* header, const uint32_t* crossed, int half) {
    if (kIsSpread && kIsCrossed<Dot>) {
      return hn::Sub(hn::Set(kIntegers, header[kFirstCrossedSum]), load_words(crossed + half * kLanes));
    }
    return kBits == 8 || centre() != 0 ? hn::Set(kIntegers, header[kFirstSum]) : hn::Zero(kIntegers);
  }

  HWY_INLINE static Vector as_floats(Ints sum) {
    if constexpr (kBits < 8 && NibbleBlocks<Dot>::kHasShortSums) sum = Dot::widened(sum);
    return hn::ConvertTo(kFloats, sum);
  }

  /// Adds one row's sums of one block to its totals.
  HWY_INLINE static void add_scaled(Ints low, Ints high, const int32_t* header, const Batch<2>& noted,
                                    const Batch<2>& scales, float* totals) {
    const Batch<2> steps =
        each<minus_product>(Batch<2>(as_floats(low), as_floats(high)), noted, float_at(header + kFactor));
    store(each<mul_add>(each<mul>(steps, scales), float_at(header + kScale), load_batch<2>(totals)), totals);
  }

  static constexpr int centre() { return kBits == 5 ? NibbleBlocks<Dot>::kCentre : 0; }

  /// Multiplies the tile's next block, and adds it to its rows of `totals`.
  template <int kRows, bool kIsSpread>
  HWY_INLINE static void multiply_block(IntegerTile<Dot, kRows>& tile, const uint32_t* b, int64_t granules,
                                        const uint32_t* crossed, const auto& scales_and_notes, float* totals,
                                        int64_t stride) {
#pragma GCC unroll 24
    for (int i = 0; i < 2 * kRows; ++i) tile.sums[i] = first_sum<kIsSpread>(tile.left(i / 2), crossed, i % 2);
    ColumnTerms<Dot> terms;
    add_block<kRows, kIsSpread>(tile, b, std::min<int64_t>(granules, kGranules), terms);
    Batch<2> scales;
    Batch<2> noted;
    scales_and_notes(scales, noted);
    if (kBits == 8 && !kIsSpread) noted = {terms.sum_of_fields(0), terms.sum_of_fields(1)};
#pragma GCC unroll 12
    for (int row = 0; row < kRows; ++row) {
      add_scaled(tile.sums[2 * row], tile.sums[2 * row + 1], tile.left(row), noted, scales, totals + row * stride);
    }
  }

  template <int kRows>
  static void multiply_tile(const BlockMatMul& matmul, int64_t first_row) {
    IntegerTile<Dot, kRows> tile(matmul.a.from(first_row));
    float* totals = matmul.totals + first_row * kPanelWidth;
    const uint32_t* b = matmul.b;
    const ColumnNotes* notes = matmul.notes;
    const auto from_notes = [&](Batch<2>& scales, Batch<2>& noted) HWY_ATTR {
      scales = load_batch<2>(notes->scales), noted = load_batch<2>(notes->notes);
    };
#pragma GCC unroll 1
    for (int64_t left = matmul.granules; left > 0; left -= kGranules, ++notes, b += kSpreadWords) {
      multiply_block<kRows, true>(tile, b, left, notes->crossed, from_notes, totals, kPanelWidth);
      tile.advance(kHeaderWords + kSteps);
      totals = opaque(totals);  // or GCC keeps the totals in registers that it does not have
    }
  }

  /// For few rows, which read each weight once, as it comes from memory. The panels take turns in `kStreams`.
  template <int kRows, class Scale, class Zero>
  static void multiply_streams(const IntegerRows& a, const QuantizedPanels& b, const Matrix& out, int64_t columns) {
    const int64_t stride = stream_columns(columns);
    const int64_t granules = b.integers.padded_depth() / IntegerPanels::kGranule;
    const int64_t granules_per_group = b.group_size() / IntegerPanels::kGranule;
    const int64_t words_per_column = b.integers.word_rows() + 1;
    const auto lowest = static_cast<float>(b.integers.lowest() + Dot::kRightBias + centre());
    const int64_t groups = b.scale.depth;
    const Matrix all_scales = b.scale.panel(0);
    const Matrix all_zeros = b.zero.panel(0);
    auto* const totals = out.at<float>(0);
    const int64_t row_stride = out.row_stride;
    for (int64_t column = 0; column < columns; column += stride) {
      start_stream(b.integers.words + column * words_per_column);
      start_stream(all_scales.at(0, column * groups), kCacheLine * 4);
      if (kBits < 8) start_stream(all_zeros.at(0, column * groups), kCacheLine * 2);
    }
    for (int row = 0; row < kRows; ++row) std::fill_n(out.at<float>(row), round_up(columns, kPanelWidth), 0.0F);
    for (int64_t first = 0; first < stride; first += kPanelWidth) {
      IntegerTile<Dot, kRows> tile(a);
      const uint32_t* words = b.integers.words;
      for (int64_t done = 0, group = 0; done < granules; done += kGranules, words += kPackedWords) {
        if (done == (group + 1) * granules_per_group) ++group;
#pragma GCC unroll 1
        for (int64_t column = first; column < columns; column += stride) {
          const auto from_panels = [&](Batch<2>& scales, Batch<2>& noted) HWY_ATTR {
            scales = parameters_at<Scale>(all_scales, column * groups + group * kPanelWidth);
            if (kBits < 8)
              noted = each<sub>(parameters_at<Zero>(all_zeros, column * groups + group * kPanelWidth), lowest);
          };
          multiply_block<kRows, false>(tile, words + column * words_per_column, granules - done, nullptr, from_panels,
                                       totals + column, row_stride);
        }
        tile.advance(kHeaderWords + kSteps);
      }
    }
  }

  /// `Stored` is void if the dtype is known only at run time.
  template <class Stored>
  HWY_INLINE static Batch<2> parameters_at(const Matrix& all, int64_t index) {
    if constexpr (std::is_void_v<Stored>) {
      return {load(all, 0, index), load(all, 0, index + kLanes)};
    } else {
      __builtin_prefetch(static_cast<const Stored*>(all.data) + index + 8 * kPanelWidth);
      return load_batch<2>(static_cast<const Stored*>(all.data) + index);
    }
  }

  /// The dtypes that `quantize` gives have code of their own.
  template <int kRows>
  static void multiply_packed(const IntegerRows& a, const QuantizedPanels& b, const Matrix& out, int64_t columns) {
    const bool is_usual = b.scale.dtype == DType::kBF16 && (kBits == 8 || b.zero.dtype == DType::kU8);
    (is_usual ? multiply_streams<kRows, BFloat16, uint8_t> : multiply_streams<kRows, void, void>)(a, b, out, columns);
  }

  /// The unit gets all the blocks at once, since it is slow to answer.
  static void multiply_on_unit(const BlockMatMul& matmul, int64_t first_row, IntegerUnit::Multiply unit) {
    constexpr int kRows = kIntegerTileRows<Dot>;
    constexpr int64_t kBlockWords = kHeaderWords + kSteps;
    HWY_ALIGN int32_t products[kSlabBlocks * kRows * kPanelWidth];
    const IntegerRows a = matmul.a.from(first_row);
    unit({a.words + kHeaderWords, a.stride, matmul.b, matmul.granules * kGranuleSteps<Dot>, kSteps, kBlockWords,
          products});
    for (int64_t block = 0; block * kGranules < matmul.granules; ++block) {
      const Batch<2> scales = load_batch<2>(matmul.notes[block].scales);
      const Batch<2> noted = load_batch<2>(matmul.notes[block].notes);
      for (int row = 0; row < kRows; ++row) {
        const auto* header = reinterpret_cast<const int32_t*>(a.from(row).words + block * kBlockWords);
        const int32_t* own = products + (block * kRows + row) * kPanelWidth;
        const Ints first = hn::Set(kIntegers, header[kFirstSum]);
        add_scaled(hn::Add(first, hn::Load(kIntegers, own)), hn::Add(first, hn::Load(kIntegers, own + kLanes)), header,
                   noted, scales, matmul.totals + (first_row + row) * kPanelWidth);
      }
    }
  }

  template <int... kIndex>
  static constexpr auto tiles_by_height(std::integer_sequence<int, kIndex...> /*heights*/) {
    return std::array{&multiply_tile<kIndex + 1>...};
  }

  template <int... kIndex>
  static constexpr auto packed_by_height(std::integer_sequence<int, kIndex...> /*heights*/) {
    return std::array{&multiply_packed<kIndex + 1>...};
  }

  /// Fills in the scales, and for narrow weights the zero points, of some blocks.
  HWY_INLINE static void take_notes(const QuantizedPanels& b, int64_t first, int64_t count, ColumnNotes* notes) {
    const Matrix scales = b.scale.panel(0);
    const Matrix zeros = b.zero.panel(0);
    const int64_t blocks_per_group = ceil_quotient(b.group_size(), kLength);
    const Vector lowest = splat(static_cast<float>(b.integers.lowest() + Dot::kRightBias + centre()));
    int64_t group = first / blocks_per_group;
    for (int64_t block = 0; block < count; ++block) {
      if (first + block == (group + 1) * blocks_per_group) ++group;
      for (int64_t column = 0; column < kPanelWidth; column += kLanes) {
        store(load(scales, group, column), notes[block].scales + column);
        if (kBits < 8) store(hn::Sub(load(zeros, group, column), lowest), notes[block].notes + column);
      }
    }
  }

  HWY_INLINE static void spread_blocks(const uint32_t* words, int64_t granules, uint32_t* slab, ColumnNotes* notes) {
    for (; granules > 0; granules -= kGranules, words += kPackedWords, slab += kSpreadWords, ++notes) {
      ColumnTerms<Dot> terms;
      spread<Dot, kBits, kBits == 8>(words, std::min<int64_t>(granules, kGranules) * kGranuleSteps<Dot>, slab, terms);
      for (int half = 0; kBits == 8 && half < 2; ++half) {
        store(terms.sum_of_fields(half), notes->notes + half * kLanes);
        store_words(terms.crossed[half], notes->crossed + half * kLanes);
      }
    }
  }

  /// totals = a * the first panel of `b`
  static void multiply_panel(const IntegerRows& a, const QuantizedPanels& b, int64_t rows, float* totals,
                             const EpiloguePrefetches& prefetches, IntegerUnit::Multiply unit) {
    static constexpr auto kSpreadTiles = tiles_by_height(std::make_integer_sequence<int, kIntegerTileRows<Dot>>());
    HWY_ALIGN uint32_t slab[kSlabWords];
    HWY_ALIGN ColumnNotes notes[kSlabBlocks];
    const int64_t granules = b.integers.padded_depth() / IntegerPanels::kGranule;
    const int64_t blocks = ceil_quotient(granules, kGranules);
    const int64_t thickness = ceil_quotient(blocks, std::max<int64_t>(ceil_quotient(blocks, kSlabBlocks), 1));
    std::fill_n(totals, rows * kPanelWidth, 0.0F);
    for (int64_t first = 0; first < blocks; first += thickness) {
      const int64_t count = std::min(thickness, blocks - first);
      const uint32_t* words = b.integers.words + first * kPackedWords;
      BlockMatMul matmul{{a.words + first * (kHeaderWords + kSteps), a.stride},
                         words,
                         notes,
                         std::min(count * kGranules, granules - first * kGranules),
                         totals};
      take_notes(b, first, count, notes);
      spread_blocks(words, matmul.granules, slab, notes);
      if (kParts < Dot, kBits >> 1) matmul.b = slab;
      const int64_t bytes = count * kPackedWords * int64_t{sizeof(uint32_t)};
      for_each_tile(rows, kIntegerTileRows<Dot>, unit != nullptr,
                    {reinterpret_cast<uintptr_t>(words) + bytes, 0, bytes},
                    first + count < blocks ? EpiloguePrefetches() : prefetches, [&](int64_t row, int64_t height) {
                      unit != nullptr&& height == kIntegerTileRows<Dot> ? multiply_on_unit(matmul, row, unit)
                                                                        : kSpreadTiles[height - 1](matmul, row);
                    });
    }
  }
};

template <class Dot>
void multiply_narrow(const IntegerRows& a, const QuantizedPanels& b, const Matrix& out, int64_t rows, int64_t columns,
                     const EpiloguePrefetches& prefetches, IntegerUnit::Multiply /*unit*/) {
  (b.integers.bits == 4 ? BlockGemm<Dot, 4>::multiply : BlockGemm<Dot, 5>::multiply)(a, b, out, rows, columns,
                                                                                     prefetches, nullptr);
}

template <class Dot, class Blocks>
BlockKernels kernels_for(IntegerKernel multiply) {
  return {kHeaderWords + Blocks::kLength / Dot::kPerWord, kIntegerTileRows<Dot>, round_row<Dot, Blocks>, multiply};
}

template <class ForBytes, class ForNibbles>
void install_with(QuantizedKernels& kernels) {
  kernels.byte_blocks = kernels_for<ForBytes, ByteBlocks<ForBytes>>(BlockGemm<ForBytes, 8>::multiply);
  kernels.nibble_blocks = kernels_for<ForNibbles, NibbleBlocks<ForNibbles>>(multiply_narrow<ForNibbles>);
}

void install(Kernels& kernels) { install_with<ShiftedDot, NibbleDot>(kernels.quantized); }

bool install_native([[maybe_unused]] Kernels& kernels) {
#if LOWBEAM_MAY_HAVE_NATIVE_DOT
  if (NativeDot::is_available()) {
    install_with<NativeSignedDot, NativeSignedDot>(kernels.quantized);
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
bool install_native_block_gemm(Kernels& kernels) { return HWY_DYNAMIC_DISPATCH(install_native)(kernels); }
void install_simd_block_gemm(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace lowbeam::cpu
#endif
