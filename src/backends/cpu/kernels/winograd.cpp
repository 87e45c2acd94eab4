#include "backends/cpu/kernels/winograd.h"

#include <vector>

#include "backends/cpu/kernels/convert.h"

namespace lowbeam::cpu {

constexpr int64_t kBand = WinogradFilters::kBand;

void transform_filters(const Kernels& kernels, const Matrix& from, const WinogradFilters& to, int64_t first,
                       int64_t count) {
  constexpr int kTaps = 9;
  const int64_t plane_size = to.channels * kBand;
  std::vector<float> taps(kTaps * plane_size);
  convert(kernels, from, {taps.data(), DType::kF32, kBand, 1}, kTaps * to.channels, count);

  // A few channels at a time, so that the planes are written in runs.
  constexpr int64_t kChannels = 16;
  std::vector<float> planes(to.planes() * kChannels * kBand);
  for (int64_t start = 0; start < to.channels; start += kChannels) {
    const int64_t channels = std::min(kChannels, to.channels - start);
    for (int64_t channel = 0; channel < channels; ++channel) {
      std::array<const float*, kTaps> window{};
      for (int tap = 0; tap < kTaps; ++tap) window[tap] = &taps[tap * plane_size + (start + channel) * kBand];
      kernels.winograd[to.tile].filter(
          window.data(), {&planes[channel * kBand], to.side() * kChannels * kBand, kChannels * kBand}, kBand);
    }
    for (int plane = 0; plane < to.planes(); ++plane) {
      const Matrix source{&planes[plane * kChannels * kBand], DType::kF32, kBand, 1};
      for (int64_t column = 0; column < kBand; column += to.panel_width) {
        convert(kernels, source.from(0, column), to.plane(first, plane).panel(column).from(start, 0), channels,
                to.panel_width);
      }
    }
  }
}

void multiply_planes(const Kernels& kernels, const Square& inputs, const WinogradFilters& filters, int64_t first,
                     const Square& products, int64_t tiles) {
  /// The shortest prefetch distance, in bytes, that hides the memory latency when planes are small.
  constexpr int64_t kMinPrefetchDistance = 16 << 10;
  const int64_t channels = filters.channels;
  for (int plane = 0; plane < filters.planes(); ++plane) {
    const Panels b = filters.plane(first, plane);
    const Lookahead ahead{reinterpret_cast<uintptr_t>(b.data) + std::max(b.size_in_bytes(kBand), kMinPrefetchDistance),
                          b.size_in_bytes(1), b.size_in_bytes(1)};
    kernels.multiply[DType::kF32]({{inputs.data + plane * inputs.column_stride, channels},
                                   b.data,
                                   channels * b.width,
                                   products.data + plane * products.column_stride,
                                   kBand,
                                   tiles,
                                   kBand,
                                   channels,
                                   false,
                                   ahead});
  }
}

}  // namespace lowbeam::cpu
