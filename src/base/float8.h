// PyTorch's two 8-bit float formats. They are only stored: arithmetic happens in float32.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "base/half.h"

namespace lowbeam {

/// The bits of a float32's magnitude, rounded to nearest even in a narrower format whose exponent has no upper limit.
template <int kFractionBits, uint32_t kBias>
uint32_t narrowed_magnitude(float value) {
  constexpr int kDropped = 23 - kFractionBits;
  constexpr uint32_t kSmallestNormal = (128 - kBias) << 23;
  // Floats near this one are as far apart as the format's subnormals, so adding it does the rounding.
  constexpr uint32_t kRounder = kSmallestNormal + (kDropped << 23);
  const uint32_t magnitude = std::bit_cast<uint32_t>(value) & 0x7FFFFFFFU;
  if (magnitude < kSmallestNormal) {
    return std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + std::bit_cast<float>(kRounder)) - kRounder;
  }
  const uint32_t rebiased = magnitude - ((127 - kBias) << 23);
  return (rebiased + (1U << (kDropped - 1)) - 1 + ((rebiased >> kDropped) & 1U)) >> kDropped;
}

/// `kOverflow` is the magnitude that all greater ones become.
template <int kFractionBits, uint32_t kBias, uint32_t kOverflow>
uint8_t float8_bits(float value) {
  const uint32_t magnitude =
      value != value ? 0x7FU : std::min(narrowed_magnitude<kFractionBits, kBias>(value), kOverflow);
  return static_cast<uint8_t>(magnitude | ((std::bit_cast<uint32_t>(value) >> 24) & 0x80U));
}

/// `float8_e4m3fn`. It has no infinity, and conversion from float saturates at 448.
struct Float8E4M3 {
  static constexpr float kLargest = 448;
  uint8_t bits = 0;

  Float8E4M3() = default;

  explicit Float8E4M3(float value) : bits(float8_bits<3, 7, 0x7E>(value)) {}

  /// In a float16 the same fields mean a number that is 256 times smaller.
  explicit operator float() const {
    const uint32_t magnitude = (bits & 0x7FU) == 0x7FU ? 0x7E00U : (bits & 0x7FU) << 7;
    return static_cast<float>(std::bit_cast<Float16>(static_cast<uint16_t>(magnitude | (bits & 0x80U) << 8))) * 256;
  }
};

/// `float8_e5m2`, the upper half of a float16. Conversion from float overflows to infinity.
struct Float8E5M2 {
  uint8_t bits = 0;

  Float8E5M2() = default;

  explicit Float8E5M2(float value) : bits(float8_bits<2, 15, 0x7C>(value)) {}

  explicit operator float() const {
    return static_cast<float>(std::bit_cast<Float16>(static_cast<uint16_t>(bits << 8)));
  }
};

}  // namespace lowbeam
