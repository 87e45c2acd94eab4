#include "cpu/kernels/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/simd_depthwise.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lowbeam::cpu::HWY_NAMESPACE {
namespace {

/// Several pixels at once share each load of a weight, and keep the multipliers busy.
template <int kPixels>
HWY_INLINE void sum_pixels(std::span<const Tap> taps, int64_t start, int64_t pixel_step, float* out, int64_t channels) {
  int64_t channel = 0;
  for (; channel + kLanes <= channels; channel += kLanes) {
    Vector sums[kPixels];
#pragma GCC unroll 8
    for (Vector& sum : sums) sum = splat(0);
    for (const Tap& tap : taps) {
      const Vector weight = load(tap.weights + channel);
      const float* input = tap.input + start + channel;
#pragma GCC unroll 8
      for (int i = 0; i < kPixels; ++i) sums[i] = hn::MulAdd(load(input + i * pixel_step), weight, sums[i]);
    }
#pragma GCC unroll 8
    for (int i = 0; i < kPixels; ++i) store(sums[i], out + i * channels + channel);
  }
  for (; channel < channels; ++channel) {
    for (int i = 0; i < kPixels; ++i) {
      float sum = 0;
      for (const Tap& tap : taps) sum += tap.input[start + i * pixel_step + channel] * tap.weights[channel];
      out[i * channels + channel] = sum;
    }
  }
}

void depthwise(std::span<const Tap> taps, int64_t pixel_step, float* out, int64_t pixels, int64_t channels) {
  constexpr int kAtOnce = 4;
  int64_t pixel = 0;
  for (; pixel + kAtOnce <= pixels; pixel += kAtOnce) {
    sum_pixels<kAtOnce>(taps, pixel * pixel_step, pixel_step, out + pixel * channels, channels);
  }
  for (; pixel < pixels; ++pixel) sum_pixels<1>(taps, pixel * pixel_step, pixel_step, out + pixel * channels, channels);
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
