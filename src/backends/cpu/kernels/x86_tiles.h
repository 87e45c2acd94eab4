// The tiles for AMX and AVX512-BF16. No emulator has those instructions, so the tiles take them as a parameter, and the
// tests give them a software model.
#pragma once

#include <algorithm>
#include <array>

#include "backends/cpu/kernels/matrix_units.h"

namespace lowbeam::cpu {

/// The operand of `ldtilecfg`.
struct alignas(64) TileConfig {
  uint8_t palette = 1;
  std::array<uint8_t, 15> reserved{};
  std::array<uint16_t, 16> row_bytes{};
  std::array<uint8_t, 16> rows{};

  /// Tiles 0 to 3 are sums, 4 and 5 are left operands, and 6 and 7 right operands.
  constexpr TileConfig(int height, int columns) {
    for (size_t tile = 0; tile < 8; ++tile) {
      rows.at(tile) = static_cast<uint8_t>(tile < 6 ? height : 16);
      row_bytes.at(tile) = static_cast<uint16_t>(tile == 4 || tile == 5 ? 64 : 4 * columns);
    }
  }
  bool operator==(const TileConfig&) const = default;
};

template <class Amx>
struct AmxBFloat16 {
  static constexpr BFloat16Unit unit() { return {"AMX-BF16", 32, 32, 2, 32, multiply}; }

  static void multiply(const uint16_t* a, int64_t a_stride, const uint16_t* b, int64_t depth, float* c,
                       int64_t c_stride) {
    static constexpr TileConfig kConfig(16, 16);
    Amx::configure(kConfig);
    float* lower = c + 16 * c_stride;
    Amx::template load<0>(c, 4 * c_stride), Amx::template load<1>(c + 16, 4 * c_stride);
    Amx::template load<2>(lower, 4 * c_stride), Amx::template load<3>(lower + 16, 4 * c_stride);
    for (int64_t k = 0; k < depth; k += 32) {
      Amx::template load<4>(a + k, 2 * a_stride), Amx::template load<5>(a + 16 * a_stride + k, 2 * a_stride);
      Amx::template load<6>(b + 32 * k, 128), Amx::template load<7>(b + 32 * k + 32, 128);
      Amx::template add_bfloat16<0, 4, 6>(), Amx::template add_bfloat16<1, 4, 7>();
      Amx::template add_bfloat16<2, 5, 6>(), Amx::template add_bfloat16<3, 5, 7>();
    }
    Amx::template store<0>(c, 4 * c_stride), Amx::template store<1>(c + 16, 4 * c_stride);
    Amx::template store<2>(lower, 4 * c_stride), Amx::template store<3>(lower + 16, 4 * c_stride);
  }
};

/// Signed bytes of `a` times unsigned bytes of `b`. The sizes are those of the integer tile that it stands in for.
template <class Amx, int kRows = 12, int kColumns = 32>
class AmxIntegers {
 public:
  static constexpr IntegerUnit unit() { return {"AMX-INT8", kRows, kColumns, multiply, multiply}; }

 private:
  static constexpr int64_t kSteps = 16;
  static constexpr int64_t kRowBytes = 4 * kColumns;

  // Blocks take turns with two pairs of tiles, so that one is stored while the next is multiplied.
  static void multiply(const IntegerTileMatMul& matmul) {
    static constexpr TileConfig kConfig(kRows, kColumns / 2);
    Amx::configure(kConfig);
    for (int64_t block = 0; block * matmul.block_steps < matmul.steps; ++block) {
      block % 2 == 0 ? multiply_block<0>(matmul, block) : multiply_block<2>(matmul, block);
    }
  }

  template <int kSums>
  static void multiply_block(const IntegerTileMatMul& matmul, int64_t block) {
    const uint32_t* a = matmul.a + block * matmul.block_stride;
    const uint32_t* b = matmul.b + block * matmul.block_steps * kColumns;
    int64_t steps = std::min(matmul.block_steps, matmul.steps - block * matmul.block_steps);
    Amx::template zero<kSums>(), Amx::template zero<kSums + 1>();
    for (; steps >= kSteps; steps -= kSteps, a += kSteps, b += kSteps * kColumns) add<kSums>(a, matmul.a_stride, b);
    if (steps > 0) {
      std::array<uint32_t, kRows * kSteps> left{};
      std::array<uint32_t, kSteps * kColumns> right{};
      for (int64_t row = 0; row < kRows; ++row)
        std::copy_n(a + row * matmul.a_stride, steps, left.data() + row * kSteps);
      std::copy_n(b, steps * kColumns, right.data());
      add<kSums>(left.data(), kSteps, right.data());
    }
    int32_t* sums = matmul.sums + block * kRows * kColumns;
    Amx::template store<kSums>(sums, kRowBytes), Amx::template store<kSums + 1>(sums + kColumns / 2, kRowBytes);
  }

  template <int kSums>
  static void add(const uint32_t* a, int64_t a_stride, const uint32_t* b) {
    constexpr int kLeft = 4 + kSums / 2;
    Amx::template load<kLeft>(a, 4 * a_stride);
    Amx::template load<6>(b, kRowBytes), Amx::template load<7>(b + kColumns / 2, kRowBytes);
    Amx::template add_bytes<kSums, kLeft, 6>(), Amx::template add_bytes<kSums + 1, kLeft, 7>();
  }
};

/// `Zmm` is a register of 16 words, whose `add_pairs` is `vdpbf16ps`.
template <class Zmm>
struct Avx512BFloat16 {
  static constexpr int kRows = 12;

  static constexpr BFloat16Unit unit() { return {"AVX512-BF16", kRows, 32, 2, 2, multiply}; }

  static void multiply(const uint16_t* a, int64_t a_stride, const uint16_t* b, int64_t depth, float* c,
                       int64_t c_stride) {
    std::array<Zmm, 2 * kRows> sums;  // NOLINT(*-member-init)
    std::array<Zmm, 2> right;         // NOLINT(*-member-init)
    Zmm left;
#pragma GCC unroll 24
    for (int i = 0; i < 2 * kRows; ++i) sums[i].load(c + i / 2 * c_stride + i % 2 * 16);
#pragma GCC unroll 1
    for (const uint16_t* end = a + depth; a < end; a += 2, b += 64) {
      right[0].load(b), right[1].load(b + 32);
#pragma GCC unroll 12
      for (int row = 0; row < kRows; ++row) {
        left.broadcast(a + row * a_stride);
        sums[2 * row].add_pairs(left, right[0]), sums[2 * row + 1].add_pairs(left, right[1]);
      }
    }
#pragma GCC unroll 24
    for (int i = 0; i < 2 * kRows; ++i) sums[i].store(c + i / 2 * c_stride + i % 2 * 16);
  }
};

}  // namespace lowbeam::cpu
