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

/// A single row takes four panels, to have as many sums as there can be multiply-adds in flight.
constexpr int max_vectors(int64_t rows) { return rows == 1 ? 8 : 4 * rows + 5 <= kRegisters ? 4 : 2; }

/// Tiles that lie side by side in the result, and what they prefetch. Here `ahead.length` counts bytes per iteration.
struct TileRow {
  int64_t row;
  int64_t first_column;
  int64_t end_column;
  Lookahead ahead;
};

template <int kRows, int kVectors, class Stored>
class Tile {
 public:
  static void multiply(const PanelMatMul& matmul, const TileRow& tiles) {
    Lookahead ahead = tiles.ahead;
    ahead.start += tiles.first_column / kPanelWidth * ahead.stride;
    for (int64_t column = tiles.first_column; column < tiles.end_column; column += kVectors * kLanes) {
      prefetch_tile(matmul.prefetches, tiles.row, kRows, column, kVectors * kLanes);
      Tile tile(matmul, column, ahead);
      for (int64_t run = 0; run < matmul.a.runs; ++run) {
        tile.find_rows(matmul.a, tiles.row, run);
        tile.add_products(matmul.depth);
      }
      tile.store(matmul, {tiles.row, column});
      ahead.start += kPanels * ahead.stride;
    }
  }

 private:
  static constexpr int kPanels = (kVectors + 1) / 2;

  HWY_INLINE Tile(const PanelMatMul& matmul, int64_t column, const Lookahead& ahead)
      : sums_(splat_batch<kRows * kVectors>(0)), ahead_(ahead) {
    for (int64_t i = 0; i < kPanels; ++i) {
      b_[i] = static_cast<const Stored*>(matmul.b) + (column / kPanelWidth + i) * matmul.panel_stride;
    }
  }

  HWY_INLINE void find_rows(const LeftRows& a, int64_t first, int64_t run) {
    if (a.table == nullptr) {
#pragma GCC unroll 6
      for (int i = 0; i < kRows; ++i) a_[i] = a.data + (first + i) * a.stride;
    } else {
#pragma GCC unroll 6
      for (int i = 0; i < kRows; ++i) a_[i] = a.table[(first + i) * a.stride + run] + a.offset;
    }
  }

  HWY_INLINE void add_products(int64_t depth) {
    int64_t k = 0;
    for (; k + kUnroll <= depth; advance(k, kUnroll)) {
      prefetch_share();
#pragma GCC unroll 8
      for (int64_t step = 0; step < kUnroll; ++step) add_outer_product(k, step);
    }
#pragma GCC unroll 1
    for (; k < depth; advance(k, 1)) add_outer_product(k, 0);
  }

  HWY_INLINE void prefetch_share() {
    uintptr_t line = ahead_.start;
    ahead_.start += ahead_.length;
#pragma GCC unroll 1
    for (; line < ahead_.start; line += kCacheLine) {
      for (int i = 0; i < kPanels; ++i) prefetch(line + i * ahead_.stride);
    }
  }

  HWY_INLINE void add_outer_product(int64_t k, int64_t step) {
    Batch<kVectors> b;
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) b.vectors[i] = load(b_[i / 2] + step * kPanelWidth + i % 2 * kLanes);
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      const Vector a = splat(a_[row][k + step]);
#pragma GCC unroll 8
      for (int i = 0; i < kVectors; ++i) accumulate(sums_.vectors[row * kVectors + i], a, b.vectors[i]);
    }
  }

  HWY_INLINE void advance(int64_t& k, int64_t steps) {
    k = opaque(k + steps);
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
  const float* a_[kRows];
  const Stored* b_[kPanels];
  Lookahead ahead_;
};

/// Indexed by vectors - 1, with the widest tile last. For half-precision weights, half-panel tiles are not worth their
/// code size.
template <int kRows, class Stored>
constexpr auto tiles_by_width() {
  constexpr int kHalf = std::is_same_v<Stored, float> ? 1 : 0;
  constexpr int kWide = std::min(max_vectors(kRows), 4);
  return std::array{&Tile<kRows, 2 - kHalf, Stored>::multiply, &Tile<kRows, 2, Stored>::multiply,
                    &Tile<kRows, kWide - kHalf, Stored>::multiply, &Tile<kRows, kWide, Stored>::multiply,
                    &Tile<kRows, max_vectors(kRows), Stored>::multiply};
}

template <class Stored, int... kIndex>
constexpr auto tiles_by_size(std::integer_sequence<int, kIndex...> /*heights*/) {
  return std::array{tiles_by_width<kIndex + 1, Stored>()...};
}

// A tile's rows of `a` stay in L1 while the panels stream from L2. Each tile also prefetches its share of the next `b`,
// which hides the memory latency behind the arithmetic.
template <class Stored>
void multiply(const PanelMatMul& matmul) {
  static constexpr auto kTiles = tiles_by_size<Stored>(std::make_integer_sequence<int, kTileRows>());
  const int64_t tiles = ceil_quotient(matmul.rows, kTileRows);
  if (tiles == 0) return;
  const int64_t iterations = std::max<int64_t>(matmul.depth / kUnroll * matmul.a.runs, 1);
  Lookahead ahead = matmul.ahead;
  if (ahead.length != 0) ahead.length = ceil_quotient(ahead.length, tiles * iterations);
  // Heights are evened out, as a tile of one or two rows cannot keep the multipliers busy.
  const int64_t min_height = matmul.rows / tiles;
  const int64_t taller = matmul.rows % tiles;
  const int64_t vectors = ceil_quotient(matmul.columns, kLanes);
  for (int64_t index = 0, row = 0; index < tiles; ++index, ahead.start += iterations * ahead.length) {
    const int64_t height = min_height + (index < taller ? 1 : 0);
    const int64_t widest = max_vectors(height);
    const int64_t whole = vectors & -widest;
    if (whole > 0) kTiles[height - 1].back()(matmul, {row, 0, whole * kLanes, ahead});
    for (int64_t first = whole; first < vectors; first += 4) {
      const int64_t count = std::min<int64_t>(vectors - first, 4);
      kTiles[height - 1][count - 1](matmul, {row, first * kLanes, (first + count) * kLanes, ahead});
    }
    row += height;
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
  kernels.tile_columns = max_vectors(kTileRows) * kLanes;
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
