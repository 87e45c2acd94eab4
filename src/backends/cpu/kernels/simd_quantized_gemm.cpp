// The weight-only quantized GEMM: floats times integer weights, which are dequantized on the fly.
#include <algorithm>
#include <array>

#include "backends/cpu/kernels/install.h"
#include "backends/cpu/kernels/quantized_gemm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/simd_quantized_gemm.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/dequantize-inl.h"
#include "backends/cpu/kernels/nibble_row-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lowbeam::cpu::HWY_NAMESPACE {
namespace {

template <int kBits>
struct Fields {
  static constexpr int kCount = 32 / kBits;

  /// Masking a field without shifting it takes one instruction, but leaves it too large by this factor. The last field
  /// is shifted down instead.
  static constexpr float excess(int index) {
    return index == kCount - 1 ? 1 : static_cast<float>(1U << IntegerPanels::shift_of(index, kBits));
  }

  HWY_INLINE static Vector in_excess(hn::Vec<Words> words, int index) {
    const uint32_t mask = ((1U << kBits) - 1) << IntegerPanels::shift_of(index, kBits);
    const auto field = index == kCount - 1 ? hn::ShiftRight<32 - kBits>(words) : hn::And(words, hn::Set(kWords, mask));
    return hn::ConvertTo(kFloats, hn::BitCast(kIntegers, field));
  }
};

template <int kBits>
void widen_fields(const QuantizedPanels& b, int64_t start, int64_t length, float* out) {
  using Word = Fields<kBits>;
  const int64_t group_size = b.group_size();
  const uint32_t* words = b.integers.words + start / Word::kCount * kPanelWidth;
  for (int64_t row = start; row < start + length;) {
    const GroupParameters parameters(b.scale.panel(0), b.zero.panel(0), row / group_size,
                                     static_cast<float>(b.integers.lowest()));
    const Batch<2> negated = each<mul>(parameters.zero, -1.0F);
    const int64_t end = std::min(start + length, (row / group_size + 1) * group_size);
    for (; row < end; row += Word::kCount, words += kPanelWidth, out += Word::kCount * kPanelWidth) {
      prefetch_ahead(words);
#pragma GCC unroll 16
      for (int i = 0; i < 2 * Word::kCount; ++i) {
        const Vector field = Word::in_excess(hn::LoadU(kWords, words + i % 2 * kLanes), i / 2);
        const Vector steps = hn::MulAdd(field, splat(1 / Word::excess(i / 2)), negated.vectors[i % 2]);
        store(hn::Mul(steps, parameters.scale.vectors[i % 2]), out + i * kLanes);
      }
    }
  }
}

/// 5-bit weights meet floats only in the rare rows that are not finite.
void widen_slowly(const QuantizedPanels& b, int64_t start, int64_t length, float* out) {
  for (int64_t row = start; row < start + length; ++row, out += kPanelWidth) {
    for (int64_t column = 0; column < kPanelWidth; ++column)
      out[column] = static_cast<float>(b.integers.field(row, column));
    const GroupParameters parameters(b.scale.panel(0), b.zero.panel(0), row / b.group_size(), 0);
    store(each<mul>(each<sub>(load_batch<2>(out), parameters.zero), parameters.scale), out);
  }
}

void widen(const QuantizedPanels& b, int64_t start, int64_t length, float* out) {
  if (b.integers.bits == 5) return widen_slowly(b, start, length, out);
  b.integers.bits == 4 ? widen_fields<4>(b, start, length, out) : widen_fields<8>(b, start, length, out);
}

/// Computes sum(a * (field - zero) * scale) as (sum(a * field) - sum(a) * zero) * scale, one chunk of the depth at a
/// time. The two terms nearly cancel, so chunks are kept short.
template <int kBits, int kRows>
class FewRows {
 public:
  static void run(const Matrix& a, const QuantizedPanels& b, const Matrix& out, int64_t columns, float* work) {
    const FewRows rows(a, b, work);
    for (int64_t column = 0; column < columns; column += kPanelWidth)
      rows.multiply(b.from(column), out.from(0, column));
  }

 private:
  using Word = Fields<kBits>;
  using Sums = Batch<2 * kRows>;
  static constexpr int64_t kLongestChunk = 128;
  /// Independent sets of accumulators. A multiply-add takes four cycles, so one row's set cannot keep two units busy.
  /// Every height has as many, so that a row's sum does not depend on its neighbours.
  static constexpr int kSets = 2;
  /// How many of a panel's two vectors there are registers for at once.
  static constexpr int kWidth = 2 * kSets * kRows <= kRegisters / 2 ? 2 : 1;

  /// Copies `a`, dividing each element by the `excess` of the field that it multiplies, and sums each chunk.
  HWY_INLINE FewRows(const Matrix& a, const QuantizedPanels& b, float* work)
      : depth_(b.integers.padded_depth()), group_size_(b.group_size()), scaled_a_(work), sums_(work + kRows * depth_) {
    constexpr int64_t kPeriod = std::max(IntegerPanels::kGranule, kLanes);
    static constexpr auto kInverseExcess = [] {
      std::array<float, kPeriod> inverses{};
      for (int i = 0; i < std::ssize(inverses); ++i) inverses[i] = 1 / Word::excess(i % Word::kCount);
      return inverses;
    }();
    for (int row = 0; row < kRows; ++row) {
      float* __restrict scaled = scaled_a_ + row * depth_;
      std::fill(std::copy_n(a.at<float>(row), b.integers.depth, scaled), scaled + depth_, 0.0F);
      float* sum = sums_ + row;
      for (int64_t group = 0; group < depth_; group += group_size_) {
        for (int64_t start = group; start < group + group_size_; start += kLongestChunk, sum += kRows) {
          *sum = sum_of(scaled + start, std::min(kLongestChunk, group + group_size_ - start));
        }
      }
      int64_t i = 0;
      for (; i + kLanes <= depth_; i += kLanes)
        store(hn::Mul(load(scaled + i), load(&kInverseExcess[i % kPeriod])), scaled + i);
      for (; i < depth_; ++i) scaled[i] *= kInverseExcess[i % kPeriod];
    }
  }

  HWY_INLINE static float sum_of(const float* x, int64_t length) {
    Vector sum = splat(0);
    int64_t i = 0;
    for (; i + kLanes <= length; i += kLanes) sum = hn::Add(sum, load(x + i));
    return sum_of_lanes(i < length ? hn::Add(sum, load_few(x + i, length - i)) : sum);
  }

  HWY_INLINE void multiply(const QuantizedPanels& b, const Matrix& out) const {
    const Matrix scales = b.scale.panel(0);
    const Matrix zeros = b.zero.panel(0);
    const auto lowest = static_cast<float>(b.integers.lowest());
    Sums totals = splat_batch<2 * kRows>(0);
    const float* sums_of_a = sums_;
    for (int64_t start = 0, group = 0, group_end = group_size_; start < depth_; sums_of_a += kRows) {
      const int64_t end = std::min(start + kLongestChunk, group_end);
      const Sums sums = sum_products(b.integers.words, start, end);
      const GroupParameters parameters(scales, zeros, group, lowest);
#pragma GCC unroll 8
      for (int i = 0; i < 2 * kRows; ++i) {
        const Vector steps = hn::NegMulAdd(splat(sums_of_a[i / 2]), parameters.zero.vectors[i % 2], sums.vectors[i]);
        totals.vectors[i] = hn::MulAdd(steps, parameters.scale.vectors[i % 2], totals.vectors[i]);
      }
      start = end;
      if (end == group_end) ++group, group_end += group_size_;
    }
#pragma GCC unroll 8
    for (int i = 0; i < 2 * kRows; ++i) store(totals.vectors[i], out.at<float>(i / 2) + i % 2 * kLanes);
  }

  HWY_INLINE Sums sum_products(const uint32_t* panel, int64_t start, int64_t end) const {
    Sums sums;
#pragma GCC unroll 2
    for (int half = 0; half < 2; half += kWidth) {
      Batch<kSets* kRows* kWidth> sets = splat_batch<kSets * kRows * kWidth>(0);
      const uint32_t* words = panel + start / Word::kCount * kPanelWidth + half * kLanes;
#pragma GCC unroll 1
      for (const float* a = scaled_a_ + start; a < scaled_a_ + end; a += Word::kCount, words += kPanelWidth) {
        if (half == 0) prefetch_ahead(words);
#pragma GCC unroll 16
        for (int i = 0; i < kWidth * Word::kCount; ++i) {
          const int index = i / kWidth;
          const Vector field = Word::in_excess(hn::LoadU(kWords, words + i % kWidth * kLanes), index);
#pragma GCC unroll 4
          for (int row = 0; row < kRows; ++row) {
            Vector& sum = sets.vectors[(index % kSets * kRows + row) * kWidth + i % kWidth];
            sum = hn::MulAdd(field, splat(a[row * depth_ + index]), sum);
          }
        }
      }
#pragma GCC unroll 8
      for (int i = 0; i < kRows * kWidth; ++i) {
        sums.vectors[i / kWidth * 2 + half + i % kWidth] = hn::Add(sets.vectors[i], sets.vectors[kRows * kWidth + i]);
      }
    }
    return sums;
  }

  int64_t depth_;
  int64_t group_size_;
  float* scaled_a_;
  /// The sums of `a`, indexed by chunk and then by row.
  float* sums_;
};

template <int kBits>
constexpr std::array kByRows = {&FewRows<kBits, 1>::run, &FewRows<kBits, 2>::run, &FewRows<kBits, 3>::run,
                                &FewRows<kBits, 4>::run};
static_assert(kByRows<8>.size() == QuantizedKernels::kFewRows);

void multiply_floats(const Matrix& a, const QuantizedPanels& b, const Matrix& out, int64_t rows, int64_t columns,
                     [[maybe_unused]] int64_t all_rows, float* work) {
#if LOWBEAM_HAS_NIBBLE_ROW
  if (all_rows <= 2 && NibbleRow::suits(b)) {
    for (int64_t row = 0; row < rows; ++row) {
      const NibbleRow digits(a.at<float>(row), b.integers.depth, work);
      for (int64_t column = 0; column < columns; column += kPanelWidth)
        digits.multiply(b.from(column), out.at<float>(row, column));
    }
    return;
  }
#endif
  (b.integers.bits == 4 ? kByRows<4> : kByRows<8>)[rows - 1](a, b, out, columns, work);
}

void install(Kernels& kernels) {
  kernels.quantized.widen = widen;
  kernels.quantized.multiply_floats = multiply_floats;
}

}  // namespace
}  // namespace lowbeam::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lowbeam::cpu {
HWY_EXPORT(install);
void install_simd_quantized_gemm(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace lowbeam::cpu
#endif
