// The inner loops of a depthwise convolution. The elements of its rows are pixels, each a pack of channels.
#pragma once

#include "teams.cuh"

/// Adds what one row of the image gives to adjacent pixels of the result. The window of the first starts at `start`.
template <int kTaps, int kStride, int kDilation, int kPixels, int kWidth, class T>
void add_row(f32 (&sums)[kPixels][kWidth], Row<const T> image, i64 start, i64 length, Row<const T> filter) {
#pragma unroll kTaps <= 16 ? kTaps : 4
  for (int tap = 0; tap < kTaps; ++tap) {
    const auto weights = load<kWidth>(&filter[tap]);
#pragma unroll
    for (int pixel = 0; pixel < kPixels; ++pixel) {
      const i64 column = start + (static_cast<i64>(pixel) * kStride + static_cast<i64>(tap) * kDilation);
      const auto x =
          static_cast<u64>(column) < static_cast<u64>(length) ? load<kWidth>(&image[column]) : Pack<T, kWidth>{};
#pragma unroll
      for (int i = 0; i < kWidth; ++i)
        sums[pixel][i] = fma(to_compute(x.at[i]), to_compute(weights.at[i]), sums[pixel][i]);
    }
  }
}

template <int kPixels, int kWidth, class T>
void store_pixels(const f32 (&sums)[kPixels][kWidth], Row<T> out, i64 count) {
#pragma unroll
  for (int pixel = 0; pixel < kPixels; ++pixel) {
    Pack<T, kWidth> pack;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) pack.at[i] = to_storage<T>(sums[pixel][i]);
    if (pixel < count) store(&out[pixel], pack);
  }
}
