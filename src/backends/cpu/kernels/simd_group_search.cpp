// Searches for the scale and zero point with which a group of weights loses least when it is rounded to a few bits.
#include <limits>

#include "backends/cpu/kernels/install.h"
#include "backends/cpu/kernels/quantized_gemm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/simd_group_search.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/batch-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lowbeam::cpu::HWY_NAMESPACE {
namespace {

/// Adding and subtracting this rounds to an integer.
constexpr float kRounder = 0x1.8p23F;

HWY_INLINE Vector rounded(Vector x) { return hn::Sub(hn::Add(x, splat(kRounder)), splat(kRounder)); }
HWY_INLINE Vector clamped(Vector x, Vector low, Vector high) { return hn::Min(hn::Max(x, low), high); }

// Each candidate divides the group's range into a slightly different number of steps. It yields integers q, for which
// the best scale is sum(q w) / sum(q q), and then removes sum(q w)^2 / sum(q q) of the error. The weights are first
// divided by their range, so that no square overflows or vanishes. The sums are not fused, so that every instruction
// set makes the same choice.
void search_groups(const Matrix& weights, const float* importance, int bits, int64_t columns, float* scales,
                   float* zeros) {
  constexpr int kCandidates = 15;
  constexpr int64_t kSize = IntegerRows::kNibbleBlock;
  const auto top = static_cast<float>((1 << bits) - 1);
  for (int64_t column = 0; column < columns; column += kLanes) {
    const float* group = weights.at<float>(0, column);
    Vector low = splat(0);
    Vector high = splat(0);
    for (int64_t i = 0; i < kSize; ++i) {
      low = hn::Min(low, load(group + i * weights.row_stride));
      high = hn::Max(high, load(group + i * weights.row_stride));
    }
    const Vector range = hn::Max(hn::Sub(high, low), splat(64 * std::numeric_limits<float>::min()));
    const Vector inverse = hn::Div(splat(1), range);
    const Vector middle = hn::Mul(hn::Add(high, low), hn::Mul(inverse, splat(0.5F)));
    Vector values[kSize];
    Vector counts[kSize];
    Vector mean_square = splat(0);
    for (int64_t i = 0; i < kSize; ++i) {
      values[i] = hn::Mul(load(group + i * weights.row_stride), inverse);
      counts[i] = hn::Mul(values[i], values[i]);
      mean_square = hn::Add(mean_square, hn::Mul(counts[i], splat(1.0F / kSize)));
    }
    for (int64_t i = 0; i < kSize; ++i)
      counts[i] = importance != nullptr ? splat(importance[i]) : hn::Add(counts[i], mean_square);

    Vector best_gain = splat(0);
    Vector best_scale = splat(1 / top);
    Vector best_zero = splat(0);
    for (int candidate = 0; candidate < 2 * kCandidates; ++candidate) {
      const Vector steps = splat(top - 1.5F + 0.25F * static_cast<float>(candidate >> 1));
      const Vector centred = hn::Sub(splat((top + (candidate % 2 == 0 ? -1.0F : 1.0F)) / 2), hn::Mul(middle, steps));
      const Vector zero = clamped(rounded(centred), splat(0), splat(top));
      Vector cross = splat(0);
      Vector square = splat(std::numeric_limits<float>::min());
      for (int64_t i = 0; i < kSize; ++i) {
        const Vector w = values[i];
        const Vector q = clamped(rounded(hn::Mul(w, steps)), hn::Neg(zero), hn::Sub(splat(top), zero));
        const Vector weighted = hn::Mul(q, counts[i]);
        cross = hn::Add(cross, hn::Mul(weighted, w));
        square = hn::Add(square, hn::Mul(weighted, q));
      }
      const Vector scale = hn::Div(cross, square);
      const auto is_better = hn::Gt(hn::Mul(scale, cross), best_gain);
      best_gain = hn::IfThenElse(is_better, hn::Mul(scale, cross), best_gain);
      best_scale = hn::IfThenElse(is_better, scale, best_scale);
      best_zero = hn::IfThenElse(is_better, zero, best_zero);
    }
    store(hn::Mul(best_scale, range), scales + column);
    store(best_zero, zeros + column);
  }
}

void install(Kernels& kernels) { kernels.quantized.search_groups = search_groups; }

}  // namespace
}  // namespace lowbeam::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lowbeam::cpu {
HWY_EXPORT(install);
void install_simd_group_search(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace lowbeam::cpu
#endif
