// The inner loops of sampling images, and of non-maximum suppression.
#include "backends/cpu/kernels/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/simd_vision.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lowbeam::cpu::HWY_NAMESPACE {
namespace {

template <int kVectors>
HWY_INLINE void blend_vectors(const float* image, std::span<const WeightedPixel> pixels, float* out) {
  Vector sums[kVectors];
  for (Vector& sum : sums) sum = hn::Zero(kFloats);
  for (const WeightedPixel& pixel : pixels) {
    for (int i = 0; i < kVectors; ++i) {
      sums[i] = hn::MulAdd(load(image + pixel.offset + i * kLanes), splat(pixel.weight), sums[i]);
    }
  }
  for (int i = 0; i < kVectors; ++i) store(sums[i], out + i * kLanes);
}

void blend_pixels(const float* image, std::span<const WeightedPixel> pixels, float* out, int64_t channels) {
  int64_t first = 0;
  for (; first + 8 * kLanes <= channels; first += 8 * kLanes) blend_vectors<8>(image + first, pixels, out + first);
  for (; first + kLanes <= channels; first += kLanes) blend_vectors<1>(image + first, pixels, out + first);
  for (; first < channels; ++first) {
    float sum = 0;
    for (const WeightedPixel& pixel : pixels) sum += image[pixel.offset + first] * pixel.weight;
    out[first] = sum;
  }
}

// The arithmetic is torchvision's, step for step, so that an overlap at the threshold falls on the same side.
bool overlaps_any(const std::array<float, 5>& box, const Matrix& others, int64_t count, float threshold) {
  for (int64_t first = 0; first < count; first += kLanes) {
    const auto other = [&](int part) HWY_ATTR { return load(others.at<float>(part, first)); };
    const auto overlap = [&](int low, int high) HWY_ATTR {
      return hn::ZeroIfNegative(hn::Sub(hn::Min(splat(box[high]), other(high)), hn::Max(splat(box[low]), other(low))));
    };
    const Vector shared = hn::Mul(overlap(0, 2), overlap(1, 3));
    const Vector ratio = hn::Div(shared, hn::Sub(hn::Add(splat(box[4]), other(4)), shared));
    if (!hn::AllFalse(kFloats, hn::And(hn::Gt(ratio, splat(threshold)), hn::FirstN(kFloats, count - first))))
      return true;
  }
  return false;
}

void install(Kernels& kernels) {
  kernels.blend_pixels = blend_pixels;
  kernels.overlaps_any = overlaps_any;
}

}  // namespace
}  // namespace lowbeam::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lowbeam::cpu {
HWY_EXPORT(install);
void install_simd_vision(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace lowbeam::cpu
#endif
