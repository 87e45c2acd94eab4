// 3x3 filters in Winograd's domain, where a convolution is one matrix product for each place of a tile.
#pragma once

#include "backends/cpu/kernels/gemm.h"

namespace lowbeam::cpu {

/// For each band of filters, and within it for each plane, the panels of a matrix with a row for each channel.
struct WinogradFilters {
  static constexpr int64_t kBand = 32;
  /// What the transforms need.
  static constexpr int64_t kMinChannels = 16;

  float* data;
  /// The side of a tile of outputs.
  int tile;
  int64_t channels;
  int64_t panel_width;

  /// The side of a tile of inputs. There is a plane for each of its places.
  int side() const { return tile + 2; }
  int planes() const { return side() * side(); }

  int64_t size_in_bytes(int64_t filters) const { return round_up(filters, kBand) * planes() * channels * 4; }

  Panels plane(int64_t first_filter, int index) const {
    return {data + (first_filter * planes() + index * kBand) * channels, DType::kF32, channels, panel_width};
  }
};

/// Fills the band that starts at `first`. `from` has a row for each tap and channel, and `count` columns.
void transform_filters(const Kernels& kernels, const Matrix& from, const WinogradFilters& to, int64_t first,
                       int64_t count);

/// For each plane, multiplies `tiles` rows of transformed inputs by the band of filters that starts at `first`. Both
/// `inputs` and `products` have dense rows in each plane.
void multiply_planes(const Kernels& kernels, const Square& inputs, const WinogradFilters& filters, int64_t first,
                     const Square& products, int64_t tiles);

}  // namespace lowbeam::cpu
