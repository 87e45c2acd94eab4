// The register tile of the matrix product.
#include <algorithm>
#include <utility>

#include "base/checked.h"
#include "cpu/kernels/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/simd_gemm.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lowbeam::cpu::HWY_NAMESPACE {
namespace {

// 6 rows of 2 vectors are 12 accumulators. With two vectors of b and one broadcast that is 15 of AVX2's 16 registers.
// With 32 registers there is room for more rows, and so for fewer loads of b, but each row costs an address register.
constexpr bool kHas32Registers = HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3);
constexpr int kTileRows = kHas32Registers ? 8 : 6;
constexpr int64_t kPanelWidth = 2 * kLanes;
/// Steps of depth in one turn of the loop.
constexpr int64_t kUnroll = 4;
constexpr int64_t kCacheLine = 64;

struct Tile {
  const float* a;
  int64_t a_stride;
  const void* b;
  float* c;
  int64_t c_stride;
  int64_t depth;
  bool accumulate;
  /// What to prefetch, and how far to move on in each turn. An integer, as it may leave the weights.
  uintptr_t ahead;
  int64_t ahead_step;
};

/// Hides how a value came about. Left to itself, GCC gives each of the unrolled loop's addresses a variable, and
/// spills.
template <class T>
HWY_INLINE T opaque(T value) {
  asm("" : "+r"(value));
  return value;
}

template <int kRows, class Stored>
HWY_INLINE void add_outer_product(Vector (&sums)[kRows][2], const float* (&a)[kRows], int64_t k, const Stored* b) {
  const Vector left = load(b);
  const Vector right = load(b + kLanes);
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    const Vector factor = splat(a[row][k]);
    sums[row][0] = hn::MulAdd(factor, left, sums[row][0]);
    sums[row][1] = hn::MulAdd(factor, right, sums[row][1]);
  }
}

template <int kRows, class Stored>
void multiply_tile(const Tile& tile) {
  // A full tile mostly shares the next panel with other tiles; a short one may have to fetch all of it.
  constexpr auto kBytesPerTurn = static_cast<int64_t>(kUnroll * kPanelWidth * sizeof(Stored));
  constexpr int64_t kPrefetches = ceil_quotient(kBytesPerTurn, kRows == kTileRows ? 2 * kCacheLine : kCacheLine);

  Vector sums[kRows][2];
  const float* a[kRows];
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    sums[row][0] = sums[row][1] = splat(0);
    a[row] = opaque(tile.a + row * tile.a_stride);
  }

  const auto* b = static_cast<const Stored*>(tile.b);
  uintptr_t ahead = tile.ahead;
  int64_t k = 0;
  for (const int64_t end = tile.depth / kUnroll * kUnroll; k < end;
       k = opaque(k + kUnroll), b += kUnroll * kPanelWidth) {
#pragma GCC unroll 8
    for (int64_t line = 0; line < kPrefetches; ++line) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead + line * kCacheLine), 0, 2);  // NOLINT(*-int-to-ptr)
    }
    ahead += tile.ahead_step;
#pragma GCC unroll 4
    for (int64_t i = 0; i < kUnroll; ++i) add_outer_product(sums, a, k + i, b + i * kPanelWidth);
  }
#pragma GCC unroll 1
  for (; k < tile.depth; k = opaque(k + 1), b += kPanelWidth) add_outer_product(sums, a, k, b);

  float* c = tile.c;
  const int64_t c_stride = tile.c_stride;
  const bool accumulate = tile.accumulate;
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row, c += c_stride) {
    store(accumulate ? hn::Add(sums[row][0], load(c)) : sums[row][0], c);
    store(accumulate ? hn::Add(sums[row][1], load(c + kLanes)) : sums[row][1], c + kLanes);
  }
}

template <class Stored, int... kIndex>
constexpr auto tiles_by_height(std::integer_sequence<int, kIndex...> /*heights*/) {
  return std::array{&multiply_tile<kIndex + 1, Stored>...};
}

// A tile's rows of `a` stay in L1 while the panels stream from L2. Each tile also fetches its share of the next `b`,
// so that the wait for memory hides behind the arithmetic.
template <class Stored>
void multiply(const PanelProduct& product) {
  static constexpr auto kTiles = tiles_by_height<Stored>(std::make_integer_sequence<int, kTileRows>());
  constexpr auto kRowBytes = static_cast<int64_t>(kPanelWidth * sizeof(Stored));
  const int64_t tiles = ceil_quotient(product.rows, kTileRows);
  if (tiles == 0) return;
  const int64_t ahead_step = ceil_quotient(kUnroll * kRowBytes, tiles);
  Tile tile{product.a,     product.a_stride,   nullptr, nullptr,   product.c_stride,
            product.depth, product.accumulate, 0,       ahead_step};
  for (int64_t index = 0, row = 0; index < tiles; ++index) {
    // Heights are evened out, as a tile of one or two rows cannot keep the multipliers busy.
    const int64_t height = ceil_quotient(product.rows - row, tiles - index);
    tile.a = product.a + row * product.a_stride;
    for (int64_t panel = 0; panel < product.panels; ++panel) {
      const int64_t start = panel * product.panel_stride;
      tile.b = static_cast<const Stored*>(product.b) + start;
      tile.c = product.c + row * product.c_stride + panel * kPanelWidth;
      tile.ahead = reinterpret_cast<uintptr_t>(product.next_b) + start * sizeof(Stored) +
                   index * ahead_step * (product.depth / kUnroll);
      kTiles[height - 1](tile);
    }
    row += height;
  }
}

void install(Kernels& kernels) {
  kernels.instruction_set = hwy::TargetName(HWY_TARGET);
  kernels.multiply[DType::kF32] = multiply<float>;
  kernels.multiply[DType::kF16] = multiply<Float16>;
  kernels.multiply[DType::kBF16] = multiply<BFloat16>;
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
