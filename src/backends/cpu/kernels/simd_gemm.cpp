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

/// For few rows, which read each weight once, as it comes from memory. The panels take turns in `kStreams`, a few rows
/// at a time, and their sums wait in L1 meanwhile. The sums are those of `Tile`, to the bit.
template <class Stored>
class Streams {
 public:
  static void multiply(const PanelMatMul& matmul) {
    static constexpr auto kByHeight = by_height(std::make_integer_sequence<int, kMaxStreamedRows>());
    kByHeight[matmul.rows - 1](matmul);
  }

 private:
  static constexpr int64_t kRowBytes = kPanelWidth * sizeof(Stored);

  template <int... kIndex>
  static constexpr auto by_height(std::integer_sequence<int, kIndex...> /*heights*/) {
    return std::array{&multiply_rows<kIndex + 1>...};
  }

  template <int kRows, bool kPrefetches>
  HWY_INLINE static void add_products(const float* a, int64_t stride, const Stored* b, int64_t depth, float* totals) {
    Batch<2 * kRows> sums = load_batch<2 * kRows>(totals);
#pragma GCC unroll 8
    for (int64_t k = 0; k < depth; ++k) {
      if (kPrefetches && k * kRowBytes % kCacheLine == 0) prefetch_in_stream(b + k * kPanelWidth, kRowBytes);
      const Batch<2> right = load_batch<2>(b + k * kPanelWidth);
#pragma GCC unroll 6
      for (int row = 0; row < kRows; ++row) {
        const Vector left = splat(a[row * stride + k]);
        accumulate(sums.vectors[2 * row], left, right.vectors[0]);
        accumulate(sums.vectors[2 * row + 1], left, right.vectors[1]);
      }
    }
    store(sums, totals);
  }

  /// Gives each stream one turn, of `depth` rows from `k` on. Its panel starts at `first` plus a multiple of `stride`.
  template <int kRows>
  HWY_INLINE static void take_turns(const PanelMatMul& matmul, int64_t first, int64_t stride, int64_t k, int64_t depth,
                                    float* sums) {
    constexpr int kUpper = kRows <= kTileRows ? kRows : (kRows + 1) / 2;
    const int64_t per_column = matmul.panel_stride / kPanelWidth;
    const Stored* b = static_cast<const Stored*>(matmul.b) + first * per_column + k * kPanelWidth;
    const float* a = matmul.a.data + k;
    const int64_t a_stride = matmul.a.stride;
#pragma GCC unroll 1
    for (int64_t left = matmul.columns - first; left > 0; left -= stride) {
      add_products<kUpper, true>(a, a_stride, b, depth, sums);
      if constexpr (kRows > kUpper) {
        add_products<kRows - kUpper, false>(a + kUpper * a_stride, a_stride, b, depth, sums + kUpper * kPanelWidth);
      }
      b += stride * per_column, sums += kRows * kPanelWidth;
    }
  }

  template <int kRows>
  static void multiply_rows(const PanelMatMul& given) {
    // Short turns are best for memory, and long ones for arithmetic.
    constexpr int64_t kTurn = kRows > 4 ? 16 : std::clamp<int64_t>(4 * kCacheLine / kRowBytes, 4, 16);
    const PanelMatMul matmul = given;  // no store can change a copy
    const int64_t stride = stream_columns(matmul.columns);
    for (int64_t first = 0; first < stride; first += kPanelWidth) {
      HWY_ALIGN float sums[kStreams * kRows * kPanelWidth] = {};
      int64_t k = 0;
      for (; k + kTurn <= matmul.depth; k += kTurn) take_turns<kRows>(matmul, first, stride, k, kTurn, sums);
#pragma GCC unroll 1
      for (; k < matmul.depth; ++k) take_turns<kRows>(matmul, first, stride, k, 1, sums);
      for (int64_t column = first, stream = 0; column < matmul.columns; column += stride, ++stream) {
        for (int row = 0; row < kRows; ++row) {
          float* c = matmul.c + row * matmul.c_stride + column;
          const Batch<2> own = load_batch<2>(sums + (stream * kRows + row) * kPanelWidth);
          store(matmul.accumulate ? each<add>(own, load_batch<2>(c)) : own, c);
        }
      }
    }
  }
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
  kernels.multiply_few_rows[DType::kF32] = Streams<float>::multiply;
  kernels.multiply_few_rows[DType::kF16] = Streams<Float16>::multiply;
  kernels.multiply_few_rows[DType::kBF16] = Streams<BFloat16>::multiply;
  kernels.multiply_few_rows[DType::kF8E4M3] = Streams<Float8E4M3>::multiply;
  kernels.multiply_few_rows[DType::kF8E5M2] = Streams<Float8E5M2>::multiply;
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
