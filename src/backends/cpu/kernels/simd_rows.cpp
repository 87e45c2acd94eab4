// The float32 operations on whole rows: sums, extrema, norms and softmax.
#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/kernels/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/simd_rows.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/batch-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lowbeam::cpu::HWY_NAMESPACE {
namespace {

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

/// The sum of `term(x[i])`. Short blocks are summed in float32 and their sums in double, so long rows lose no accuracy.
template <class Term>
HWY_INLINE double sum_of(const float* x, int64_t length, Term term) {
  constexpr int64_t kBlock = 32 * kLanes;
  double total = 0;
  for (int64_t start = 0; start < length; start += kBlock) {
    const int64_t end = std::min(start + kBlock, length);
    Vector even = splat(0);
    Vector odd = splat(0);
    int64_t i = start;
    for (; i + 2 * kLanes <= end; i += 2 * kLanes) {
      even = hn::Add(even, term(load(x + i)));
      odd = hn::Add(odd, term(load(x + i + kLanes)));
    }
    for (; i + kLanes <= end; i += kLanes) even = hn::Add(even, term(load(x + i)));
    if (i < end) odd = hn::Add(odd, hn::IfThenElseZero(hn::FirstN(kFloats, end - i), term(load_few(x + i, end - i))));
    total += sum_of_lanes(hn::Add(even, odd));
  }
  return total;
}

HWY_INLINE double sum_of(const float* x, int64_t length) {
  return sum_of(x, length, [](Vector value) HWY_ATTR { return value; });
}

/// It may ignore a NaN.
HWY_INLINE float max_of(const float* x, int64_t length) {
  Vector even = splat(kMinusInfinity);
  Vector odd = even;
  int64_t i = 0;
  for (; i + 2 * kLanes <= length; i += 2 * kLanes) {
    even = hn::Max(load(x + i), even);
    odd = hn::Max(load(x + i + kLanes), odd);
  }
  for (; i + kLanes <= length; i += kLanes) even = hn::Max(load(x + i), even);
  if (i < length) odd = hn::Max(load_few(x + i, length - i, kMinusInfinity), odd);
  return max_of_lanes(hn::Max(even, odd));
}

void sum(const Row& row) {
  *static_cast<float*>(row.out) = static_cast<float>(sum_of(static_cast<const float*>(row.in[0]), row.length));
}

template <bool kIsMax>
void extremum(const Row& row) {
  const auto* x = static_cast<const float*>(row.in[0]);
  constexpr float kNothing = kIsMax ? kMinusInfinity : -kMinusInfinity;
  Batch<2> best = splat_batch<2>(kNothing);
  auto is_nan = hn::IsNaN(best.vectors[0]);
  const auto take = [&](Vector& so_far, Vector next) HWY_ATTR {
    so_far = kIsMax ? hn::Max(so_far, next) : hn::Min(so_far, next);
    is_nan = hn::Or(is_nan, hn::IsNaN(next));
  };
  int64_t i = 0;
  for (; i + 2 * kLanes <= row.length; i += 2 * kLanes) {
    take(best.vectors[0], load(x + i));
    take(best.vectors[1], load(x + i + kLanes));
  }
  for (; i + kLanes <= row.length; i += kLanes) take(best.vectors[0], load(x + i));
  if (i < row.length) take(best.vectors[0], load_few(x + i, row.length - i, kNothing));
  take(best.vectors[0], best.vectors[1]);
  const float found = kIsMax ? max_of_lanes(best.vectors[0]) : -max_of_lanes(hn::Neg(best.vectors[0]));
  *static_cast<float*>(row.out) = hn::AllFalse(kFloats, is_nan) ? found : std::numeric_limits<float>::quiet_NaN();
}

template <bool kCentered>
void norm(const Row& row) {
  const auto* x = static_cast<const float*>(row.in[0]);
  const auto count = static_cast<double>(row.length);
  const float mean = kCentered ? static_cast<float>(sum_of(x, row.length) / count) : 0;
  const auto centered = [mean](Vector value) HWY_ATTR { return hn::Sub(value, splat(mean)); };
  const auto squared = [&](Vector value) HWY_ATTR { return hn::Mul(centered(value), centered(value)); };
  double variance = sum_of(x, row.length, squared) / count;
  // The mean has a rounding error, which matters if the mean is far larger than the deviations.
  constexpr double kFarLarger = 16;
  double error = 0;
  if (double{mean} * mean > kFarLarger * variance) {
    error = sum_of(x, row.length, centered) / count;
    variance = std::max(variance - error * error, 0.0);
  }
  const auto factor = static_cast<float>(1 / std::sqrt(variance + row.epsilon));
  const auto shift = static_cast<float>(error * factor);
  map(
      static_cast<float*>(row.out), row.length,
      [=](Vector value) HWY_ATTR { return hn::MulSub(centered(value), splat(factor), splat(shift)); }, x);
}

void softmax(const Row& row) {
  const auto* x = static_cast<const float*>(row.in[0]);
  auto* out = static_cast<float*>(row.out);
  const float max = max_of(x, row.length);
  map_batches(
      out, row.length, [max](const auto& batch) HWY_ATTR { return softmax_weight(batch, max); }, x);
  const auto factor = static_cast<float>(1 / sum_of(out, row.length));
  map(
      out, row.length, [factor](Vector weight) HWY_ATTR { return hn::Mul(weight, splat(factor)); }, out);
}

void rotate_half(const Row& row) {
  const auto* __restrict x = static_cast<const float*>(row.in[0]);
  auto* __restrict out = static_cast<float*>(row.out);
  const int64_t span = row.span;
  for (int64_t pair = 0; pair < row.length; pair += 2 * span) {
    int64_t i = pair;
    for (; i + kLanes <= pair + span; i += kLanes)
      store(hn::Neg(load(x + i + span)), out + i), store(load(x + i), out + i + span);
    for (; i < pair + span; ++i) out[i] = -x[i + span], out[i + span] = x[i];
  }
}

void install(Kernels& kernels) {
  kernels.rotate_half = rotate_half;
  kernels.reduce[DType::kF32][ReduceKind::kSum] = sum;
  kernels.reduce[DType::kF32][ReduceKind::kMin] = extremum<false>;
  kernels.reduce[DType::kF32][ReduceKind::kMax] = extremum<true>;
  kernels.layer_norm = norm<true>;
  kernels.rms_norm = norm<false>;
  kernels.softmax = softmax;
}

}  // namespace
}  // namespace lowbeam::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lowbeam::cpu {
HWY_EXPORT(install);
void install_simd_rows(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace lowbeam::cpu
#endif
