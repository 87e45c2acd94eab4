// Grouped convolutions with several groups in each vector. A lane multiplies one input channel, with an accumulator for
// each output of its group. The lanes of a group are added only after the last tap, so the inner loop has no shuffles.
#include <algorithm>

#include "backends/cpu/kernels/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/simd_groups.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/batch-inl.h"
#include "backends/cpu/kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lowbeam::cpu::HWY_NAMESPACE {
namespace {

constexpr int kPixels = 3;
/// The most outputs of a group whose accumulators fit in the registers at once.
constexpr int kOutputsAtOnce = 4;

/// The taps of a few pixels, at one vector of channels.
struct Window {
  std::array<const float* const*, kPixels> taps;
  int64_t count;
  int64_t channel;
};

/// Adds each pair of lanes that are `kDistance` apart. The first of a pair gets the sum for `a`, the second for `b`.
template <int kDistance>
HWY_INLINE Vector add_pairs(Vector a, Vector b) {
  const auto lane = hn::Iota(kIntegers, 0);
  const auto distance = hn::Set(kIntegers, kDistance);
  const auto is_second = hn::RebindMask(kFloats, hn::TestBit(lane, distance));
  const auto partners = hn::IndicesFromVec(kFloats, hn::Xor(lane, distance));
  return hn::Add(hn::IfThenElse(is_second, b, a), hn::TableLookupLanes(hn::IfThenElse(is_second, a, b), partners));
}

/// Within each run of `kCount` lanes, lane `i` gets the sum of those lanes of `sums[i]`.
template <int kCount>
HWY_INLINE Vector add_across(const Vector* sums) {
  if constexpr (kCount == 1) {
    return *sums;
  } else {
    return add_pairs<kCount / 2>(add_across<kCount / 2>(sums), add_across<kCount / 2>(sums + kCount / 2));
  }
}

/// Computes `kOutputs` outputs of each group for each pixel, and returns them as `add_across` does.
template <int kOutputs, int kWidth>
HWY_INLINE Batch<kPixels> convolve(const Window& window, const float* filters) {
  if constexpr (kOutputs > kOutputsAtOnce) {
    constexpr int kHalf = kOutputs / 2;
    const Batch<kPixels> first = convolve<kHalf, kWidth>(window, filters);
    return each<add_pairs<kHalf>>(first, convolve<kHalf, kWidth>(window, filters + kHalf * kLanes));
  } else {
    Batch<kPixels* kOutputs> sums = splat_batch<kPixels * kOutputs>(0);
#pragma GCC unroll 1
    for (int64_t tap = 0; tap < window.count; ++tap, filters += kWidth * kLanes) {
      Batch<kPixels> x;
      for (int pixel = 0; pixel < kPixels; ++pixel) x.vectors[pixel] = load(window.taps[pixel][tap] + window.channel);
#pragma GCC unroll 4
      for (int output = 0; output < kOutputs; ++output) {
        const Vector weights = load(filters + output * kLanes);
        for (int pixel = 0; pixel < kPixels; ++pixel) {
          accumulate(sums.vectors[pixel * kOutputs + output], x.vectors[pixel], weights);
        }
      }
    }
    Batch<kPixels> results;
    for (int pixel = 0; pixel < kPixels; ++pixel) {
      results.vectors[pixel] = add_across<kOutputs>(sums.vectors + pixel * kOutputs);
    }
    return results;
  }
}

/// Tries each width from `kWidth` down.
template <int kWidth>
void groups_in_lanes(const LeftRows& patches, const float* filters, const Matrix& out, int64_t pixels, int64_t groups,
                     int64_t width) {
  if constexpr (kWidth > 2) {
    if (width < kWidth) return groups_in_lanes<kWidth / 2>(patches, filters, out, pixels, groups, width);
  }
  for (int64_t first = 0; first < pixels; first += kPixels) {
    Window window{{}, patches.runs, 0};
    std::array<float*, kPixels> rows{};
    for (int i = 0; i < kPixels; ++i) {
      const int64_t pixel = std::min(first + i, pixels - 1);  // the last may be computed more than once
      window.taps[i] = patches.from(pixel, 0).table;
      rows[i] = out.at<float>(pixel);
    }
    for (; window.channel < groups * kWidth; window.channel += kLanes) {
      const Batch<kPixels> results = convolve<kWidth, kWidth>(window, filters + window.channel * window.count * kWidth);
      for (int i = 0; i < kPixels; ++i) store(results.vectors[i], rows[i] + window.channel);
    }
  }
}

void install(Kernels& kernels) { kernels.groups_in_lanes = groups_in_lanes<kLanes>; }

}  // namespace
}  // namespace lowbeam::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lowbeam::cpu {
HWY_EXPORT(install);
void install_simd_groups(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace lowbeam::cpu
#endif
