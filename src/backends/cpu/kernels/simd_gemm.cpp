// The GEMM microkernel, which computes one register tile of the result.
#include <algorithm>
#include <type_traits>
#include <utility>

#include "backends/cpu/kernels/install.h"
#include "base/checked.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/simd_gemm.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/links-inl.h"
#include "backends/cpu/kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lowbeam::cpu::HWY_NAMESPACE {
namespace {

// 6 rows of one panel are 12 accumulators. With a row of b and a broadcast of a, that is 15 of AVX2's 16 registers.
// Given enough registers, a tile takes two panels: that halves its loads of a, and memory serves two streams faster
// than one.
constexpr int kTileRows = 6;
/// Steps along the depth per loop iteration, which gives an iteration 96 multiply-adds.
constexpr int64_t kUnroll = kRegisters == 32 ? 4 : 8;

constexpr int max_vectors(int64_t rows) { return 4 * rows + 5 <= kRegisters ? 4 : 2; }

/// A tile's position in the result, and what it prefetches. Here `ahead.length` counts bytes per loop iteration.
struct TilePosition {
  int64_t row;
  int64_t column;
  Lookahead ahead;
};

template <int kRows, int kVectors, class Stored>
class Tile {
 public:
  static void multiply(const PanelMatMul& matmul, const TilePosition& position) {
    Tile tile(matmul, position);
    for (int64_t run = 1;; ++run) {
      tile.add_products(matmul.depth, position.ahead);
      if (run == matmul.runs) break;
      for (const float*& a : tile.a_) a += matmul.gap;
    }
    tile.store(matmul, {position.row, position.column});
  }

 private:
  static constexpr int kPanels = (kVectors + 1) / 2;
  /// One base address serves three rows, with an index scaled by 0, 1 or 2.
  static constexpr int kTriples = (kRows + 2) / 3;

  HWY_INLINE Tile(const PanelMatMul& matmul, const TilePosition& position)
      : sums_(splat_batch<kRows * kVectors>(0)), a_stride_(opaque(matmul.a_stride * int64_t{sizeof(float)})) {
    for (int64_t i = 0; i < kTriples; ++i) a_[i] = matmul.a + (position.row + 3 * i) * matmul.a_stride;
    for (int64_t i = 0; i < kPanels; ++i) {
      b_[i] = static_cast<const Stored*>(matmul.b) + (position.column / kPanelWidth + i) * matmul.panel_stride;
    }
  }

  HWY_INLINE void add_products(int64_t depth, Lookahead ahead) {
    for (int64_t iterations = depth / kUnroll; iterations > 0; --iterations, ahead.start += ahead.length) {
#pragma GCC unroll 1
      for (int64_t offset = 0; offset < ahead.length; offset += kCacheLine) {
        for (int i = 0; i < kPanels; ++i) prefetch(ahead.start + offset + i * ahead.stride);
      }
#pragma GCC unroll 8
      for (int64_t k = 0; k < kUnroll; ++k) add_outer_product(k);
      advance(kUnroll);
    }
#pragma GCC unroll 1
    for (int64_t left = depth % kUnroll; left > 0; --left, advance(1)) add_outer_product(0);
  }

  HWY_INLINE void add_outer_product(int64_t k) {
    Batch<kVectors> b;
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) b.vectors[i] = load(b_[i / 2] + k * kPanelWidth + i % 2 * kLanes);
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int row = i / kVectors;
      const auto* a = reinterpret_cast<const float*>(reinterpret_cast<const char*>(a_[row / 3]) + row % 3 * a_stride_);
      sums_.vectors[i] = hn::MulAdd(b.vectors[i % kVectors], splat(a[k]), sums_.vectors[i]);
    }
  }

  HWY_INLINE void advance(int64_t steps) {
    for (const float*& a : a_) a = opaque(a + steps);
    for (const Stored*& b : b_) b = opaque(b + steps * kPanelWidth);
  }

  HWY_INLINE void store(const PanelMatMul& matmul, const Patch<kRows, kVectors>& patch) {
    const Matrix c{matmul.c, DType::kF32, matmul.c_stride, 1};
    if (matmul.accumulate) patch.template combine<add>(sums_, c);
    if constexpr (std::is_same_v<Stored, float>) {
      if (matmul.inline_epilogue != nullptr) return apply(*matmul.inline_epilogue, sums_, patch);
    }
    patch.write(sums_, c);
  }

  Batch<kRows * kVectors> sums_;
  const float* a_[kTriples];
  const Stored* b_[kPanels];
  /// In bytes.
  int64_t a_stride_;
};

/// Indexed by [rows - 1][vectors - 1]. For half-precision weights, half-panel tiles are not worth their code size.
template <class Stored, int... kIndex>
constexpr auto tiles_by_size(std::integer_sequence<int, kIndex...> /*heights*/) {
  constexpr int kHalf = std::is_same_v<Stored, float> ? 1 : 0;
  return std::array{std::array{&Tile<kIndex + 1, 2 - kHalf, Stored>::multiply, &Tile<kIndex + 1, 2, Stored>::multiply,
                               &Tile<kIndex + 1, max_vectors(kIndex + 1) - kHalf, Stored>::multiply,
                               &Tile<kIndex + 1, max_vectors(kIndex + 1), Stored>::multiply}...};
}

// A tile's rows of `a` stay in L1 while the panels stream from L2. Each tile also prefetches its share of the next `b`,
// which hides the memory latency behind the arithmetic.
template <class Stored>
void multiply(const PanelMatMul& matmul) {
  static constexpr auto kTiles = tiles_by_size<Stored>(std::make_integer_sequence<int, kTileRows>());
  const int64_t tiles = ceil_quotient(matmul.rows, kTileRows);
  if (tiles == 0) return;
  const Lookahead& ahead = matmul.ahead;
  const int64_t iterations = std::max<int64_t>(matmul.depth / kUnroll, 1);
  TilePosition position{
      0, 0, {0, ahead.stride, ahead.length == 0 ? 0 : ceil_quotient(ahead.length, tiles * iterations)}};
  // Heights are evened out, as a tile of one or two rows cannot keep the multipliers busy.
  const int64_t min_height = matmul.rows / tiles;
  const int64_t taller = matmul.rows % tiles;
  for (int64_t index = 0; index < tiles; ++index) {
    const int64_t height = min_height + (index < taller ? 1 : 0);
    const int64_t widest = max_vectors(height) * kLanes;
    for (position.column = 0; position.column < matmul.columns; position.column += widest) {
      const int64_t width = std::min(widest, matmul.columns - position.column);
      position.ahead.start =
          ahead.start + position.column / kPanelWidth * ahead.stride + index * iterations * position.ahead.length;
      prefetch_tile(matmul.prefetches, position.row, kTileRows, position.column, width);
      kTiles[height - 1][(width - 1) / kLanes](matmul, position);
    }
    position.row += height;
  }
}

void install(Kernels& kernels) {
  kernels.instruction_set = hwy::TargetName(HWY_TARGET);
  kernels.multiply[DType::kF32] = multiply<float>;
  kernels.multiply[DType::kF16] = multiply<Float16>;
  kernels.multiply[DType::kBF16] = multiply<BFloat16>;
  kernels.lanes = kLanes;
  kernels.panel_width = kPanelWidth;
  kernels.tile_rows = kTileRows;
}

}  // namespace
}  // namespace lowbeam::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lowbeam::cpu {
HWY_EXPORT(install);
void install_simd_gemm(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace lowbeam::cpu
#endif
