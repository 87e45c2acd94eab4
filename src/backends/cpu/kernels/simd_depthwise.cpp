#include <algorithm>

#include "backends/cpu/kernels/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/simd_depthwise.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/links-inl.h"
#include "backends/cpu/kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lowbeam::cpu::HWY_NAMESPACE {
namespace {

/// The input and the result of a run of adjacent pixels.
struct Pixels {
  std::span<const Tap> taps;
  int64_t step;
  InlineEpilogue inline_epilogue;
  EpiloguePrefetches prefetches;
  int64_t channels;
};

/// Computes several pixels at once, so that they share each weight load. The channels must fill `kVectors` vectors.
template <int kPixels, int kVectors>
HWY_INLINE void sum_vectors(const Pixels& pixels, int64_t first) {
  for (int64_t next = 0; next < pixels.channels; next += kVectors * kLanes) {
    const int64_t channel = std::min(next, pixels.channels - kVectors * kLanes);  // the last may overlap
    prefetch_tile(pixels.prefetches, first, kPixels, channel, kVectors * kLanes);
    Batch<kPixels* kVectors> sums = splat_batch<kPixels * kVectors>(0);
    for (const Tap& tap : pixels.taps) {
      const Batch<kVectors> weights = load_batch<kVectors>(tap.weights + channel);
      const float* input = tap.input + first * pixels.step + channel;
#pragma GCC unroll 8
      for (int i = 0; i < kPixels * kVectors; ++i) {
        const Vector x = load(input + i / kVectors * pixels.step + i % kVectors * kLanes);
        sums.vectors[i] = hn::MulAdd(x, weights.vectors[i % kVectors], sums.vectors[i]);
      }
    }
    apply(pixels.inline_epilogue, sums, Patch<kPixels, kVectors>{first, channel});
  }
}

/// Sums groups of `kPixels` from `first`, and returns the first pixel that remains.
template <int kPixels, int kVectors>
HWY_INLINE int64_t sum_pixels(const Pixels& pixels, int64_t first, int64_t end) {
  if constexpr (kVectors > 1) {
    if (pixels.channels < kVectors * kLanes) return sum_pixels<kPixels, kVectors / 2>(pixels, first, end);
  }
  for (; first + kPixels <= end; first += kPixels) sum_vectors<kPixels, kVectors>(pixels, first);
  return first;
}

void depthwise(std::span<const Tap> taps, int64_t pixel_step, const InlineEpilogue& inline_epilogue,
               const EpiloguePrefetches& prefetches, int64_t count, int64_t channels) {
  if (channels >= kLanes) {
    const Pixels pixels{taps, pixel_step, inline_epilogue, prefetches, channels};
    sum_pixels<1, 4>(pixels, sum_pixels<2, 4>(pixels, sum_pixels<4, 2>(pixels, 0, count), count), count);
    return;
  }
  for (int64_t pixel = 0; pixel < count; ++pixel) {
    Batch<1> sum = splat_batch<1>(0);
    for (const Tap& tap : taps) {
      const Vector x = load_few(tap.input + pixel * pixel_step, channels);
      sum.vectors[0] = hn::MulAdd(x, load_few(tap.weights, channels), sum.vectors[0]);
    }
    apply(inline_epilogue, sum, ShortRow{pixel, channels});
  }
}

void install(Kernels& kernels) { kernels.depthwise = depthwise; }

}  // namespace
}  // namespace lowbeam::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lowbeam::cpu {
HWY_EXPORT(install);
void install_simd_depthwise(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace lowbeam::cpu
#endif
