// 3x3 filters in the Winograd domain, where a convolution is one matmul for each position in a tile.
#pragma once

#include "backends/cpu/kernels/gemm.h"

namespace lowbeam::cpu {

/// Transformed filters, stored by band of filters and then by plane. Each is a packed matrix with a row per channel.
struct WinogradFilters {
  static constexpr int64_t kBand = 32;
  /// The transforms need at least this many channels.
  static constexpr int64_t kMinChannels = 16;

  float* data;
  /// The side of a tile of outputs.
  int tile;
  int64_t channels;
  int64_t panel_width;

  /// The side of a tile of inputs. There is one plane for each position in such a tile.
  int side() const { return tile + 2; }
  int planes() const { return side() * side(); }

  int64_t size_in_bytes(int64_t filters) const { return round_up(filters, kBand) * planes() * channels * 4; }

  Panels plane(int64_t first_filter, int index) const {
    return {data + (first_filter * planes() + index * kBand) * channels, DType::kF32, channels, panel_width};
  }
};

/// Transforms the band that starts at filter `first`. `from` has a row for each tap and channel, and `count` columns.
void transform_filters(const Kernels& kernels, const Matrix& from, const WinogradFilters& to, int64_t first,
                       int64_t count);

/// For each plane, multiplies `tiles` rows of transformed inputs by the band of filters that starts at `first`. Both
/// `inputs` and `products` have dense rows in each plane.
void multiply_planes(const Kernels& kernels, const Square& inputs, const WinogradFilters& filters, int64_t first,
                     const Square& products, int64_t tiles);

}  // namespace lowbeam::cpu
