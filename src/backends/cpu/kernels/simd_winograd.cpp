// Winograd's minimal filtering for 3x3 windows. A tile of m x m outputs takes (m + 2)^2 multiplications for each pair
// of channels, where the direct method takes 9 m^2. Each 2D transform is a 1D one along the columns and then the rows.
#include <algorithm>
#include <cmath>

#include "backends/cpu/kernels/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/simd_winograd.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/batch-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lowbeam::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector times_plus(float factor, Vector x, Vector addend) { return hn::MulAdd(splat(factor), x, addend); }
HWY_INLINE Vector times(float factor, Vector x) { return hn::Mul(splat(factor), x); }

template <int kTile>
struct Transforms;

/// Interpolates at 0, 1, -1 and infinity.
template <>
struct Transforms<2> {
  static HWY_INLINE Batch<4> input(const Batch<4>& pixels) {
    const Vector* d = pixels.vectors;
    return {sub(d[0], d[2]), add(d[2], d[1]), sub(d[2], d[1]), sub(d[3], d[1])};
  }

  static HWY_INLINE Batch<4> filter(const Batch<3>& taps) {
    const Vector* g = taps.vectors;
    const Vector even = add(g[0], g[2]);
    return {g[0], times(0.5F, add(even, g[1])), times(0.5F, sub(even, g[1])), g[2]};
  }

  static HWY_INLINE Batch<2> output(const Batch<4>& products) {
    const Vector* m = products.vectors;
    return {add(m[0], add(m[1], m[2])), add(sub(m[1], m[2]), m[3])};
  }
};

/// Interpolates at 0, a, -a, b, -b and infinity. These are more accurate than the usual 1 and 2, at the same cost.
template <>
struct Transforms<4> {
  static constexpr float kA = 0.625F;
  static constexpr float kB = 1.5F;
  static constexpr float kAa = kA * kA;
  static constexpr float kBb = kB * kB;

  static HWY_INLINE Batch<6> input(const Batch<6>& pixels) {
    const Vector* d = pixels.vectors;
    const Vector even_a = times_plus(-kBb, d[2], d[4]);
    const Vector odd_a = times_plus(-kBb, d[1], d[3]);
    const Vector even_b = times_plus(-kAa, d[2], d[4]);
    const Vector odd_b = times_plus(-kAa, d[1], d[3]);
    return {times_plus(-kAa, times_plus(-kBb, d[0], d[2]), even_a),
            times_plus(kA, odd_a, even_a),
            times_plus(-kA, odd_a, even_a),
            times_plus(kB, odd_b, even_b),
            times_plus(-kB, odd_b, even_b),
            times_plus(-kAa, odd_a, times_plus(-kBb, d[3], d[5]))};
  }

  static HWY_INLINE Batch<6> filter(const Batch<3>& taps) {
    const Vector* g = taps.vectors;
    const auto at = [&](float point, float divisor) HWY_ATTR {
      return div(times_plus(point, times_plus(point, g[2], g[1]), g[0]), splat(divisor));
    };
    constexpr float kAtA = 2 * kAa * (kAa - kBb);
    constexpr float kAtB = 2 * kBb * (kBb - kAa);
    return {div(g[0], splat(kAa * kBb)), at(kA, kAtA), at(-kA, kAtA), at(kB, kAtB), at(-kB, kAtB), g[2]};
  }

  static HWY_INLINE Batch<4> output(const Batch<6>& products) {
    const Vector* m = products.vectors;
    const Vector even_a = add(m[1], m[2]);
    const Vector odd_a = sub(m[1], m[2]);
    const Vector even_b = add(m[3], m[4]);
    const Vector odd_b = sub(m[3], m[4]);
    return {add(m[0], add(even_a, even_b)), times_plus(kA, odd_a, times(kB, odd_b)),
            times_plus(kAa, even_a, times(kBb, even_b)),
            times_plus(kA * kAa, odd_a, times_plus(kB * kBb, odd_b, m[5]))};
  }
};

/// Transforms a square of side `kFrom` into one of side `kTo`, for each channel. The channels must fill a vector.
template <int kFrom, int kTo, Batch<kTo> (*kTransform)(const Batch<kFrom>&)>
void transform_square(const float* const* from, const Square& to, int64_t channels) {
  const auto [target, row_stride, column_stride] = to;
  for (int64_t next = 0; next < channels; next += kLanes) {
    const int64_t channel = std::min(next, channels - kLanes);
    Batch<kTo> columns[kFrom];
#pragma GCC unroll 6
    for (int column = 0; column < kFrom; ++column) {
      Batch<kFrom> line;
#pragma GCC unroll 6
      for (int row = 0; row < kFrom; ++row) line.vectors[row] = load(from[row * kFrom + column] + channel);
      columns[column] = kTransform(line);
    }
    float* out = target + channel;
#pragma GCC unroll 1
    for (int row = 0; row < kTo; ++row, out += row_stride) {
      Batch<kFrom> line;
#pragma GCC unroll 6
      for (int column = 0; column < kFrom; ++column) line.vectors[column] = columns[column].vectors[row];
      const Batch<kTo> result = kTransform(line);
#pragma GCC unroll 6
      for (int column = 0; column < kTo; ++column) store(result.vectors[column], out + column * column_stride);
    }
  }
}

/// Every output of a tile has a rounding error proportional to the norm of all the tile's products, however small the
/// output is. So comparing the two detects anything that makes the products large or not finite: an input, a weight or
/// an overflow. One channel may be small by chance, so each position is judged by its largest channel.
template <int kTile>
uint32_t find_inaccurate(const float* const* products, const Square& outputs, int64_t channels) {
  /// A trained ResNet-50 stays below 50. At this ratio, the error is up to 6e-5 of the position's typical output.
  constexpr float kLargestRatio = 128;
  constexpr int kSide = kTile + 2;
  Batch<kSide> squares = splat_batch<kSide>(0);
  for (int64_t channel = 0; channel < channels; channel += kLanes) {
#pragma GCC unroll 36
    for (int plane = 0; plane < kSide * kSide; ++plane) {
      const Vector product = load(products[plane] + channel);
      squares.vectors[plane % kSide] = hn::MulAdd(product, product, squares.vectors[plane % kSide]);
    }
  }
  for (int i = 1; i < kSide; ++i) squares.vectors[0] = add(squares.vectors[0], squares.vectors[i]);
  const float norm = std::sqrt(sum_of_lanes(squares.vectors[0]));
  if (!std::isfinite(norm)) return (1U << kTile * kTile) - 1;

  const Vector threshold = splat(norm / kLargestRatio);
  uint32_t inaccurate = 0;
  for (int position = 0; position < kTile * kTile; ++position) {
    const float* output =
        outputs.data + position / kTile * outputs.row_stride + position % kTile * outputs.column_stride;
    int64_t channel = 0;
    while (channel < channels && hn::AllTrue(kFloats, hn::Lt(hn::Abs(load(output + channel)), threshold)))
      channel += kLanes;
    if (channel == channels) inaccurate |= 1U << position;
  }
  return inaccurate;
}

template <int kTile>
WinogradKernels kernels_for() {
  using Of = Transforms<kTile>;
  return {transform_square<kTile + 2, kTile + 2, Of::input>, transform_square<3, kTile + 2, Of::filter>,
          transform_square<kTile + 2, kTile, Of::output>, find_inaccurate<kTile>};
}

void install(Kernels& kernels) {
  kernels.winograd[2] = kernels_for<2>();
  kernels.winograd[4] = kernels_for<4>();
}

}  // namespace
}  // namespace lowbeam::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lowbeam::cpu {
HWY_EXPORT(install);
void install_simd_winograd(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace lowbeam::cpu
#endif
