// The two 16-bit float formats. They are only stored: arithmetic happens in float32.
#pragma once

#include <bit>
#include <cstdint>

namespace lowbeam {

/// IEEE binary16. Conversion from float rounds to nearest even.
struct Float16 {
  uint16_t bits = 0;

  Float16() = default;

  explicit Float16(float value) {
    const uint32_t magnitude = std::bit_cast<uint32_t>(value) & 0x7FFFFFFFU;
    uint32_t encoded = 0;
    if (magnitude > 0x7F800000U) {
      encoded = 0x7E00U;
    } else if (magnitude >= std::bit_cast<uint32_t>(65520.0F)) {
      encoded = 0x7C00U;
    } else if (magnitude < std::bit_cast<uint32_t>(0x1p-14F)) {
      // Floats near 0.5 are 2^-24 apart, as subnormal halves are, so the addition does the rounding.
      encoded = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - std::bit_cast<uint32_t>(0.5F);
    } else {
      const uint32_t rebiased = magnitude - ((127U - 15U) << 23);
      encoded = (rebiased + 0xFFFU + ((rebiased >> 13) & 1U)) >> 13;
    }
    bits = static_cast<uint16_t>(encoded | ((std::bit_cast<uint32_t>(value) >> 16) & 0x8000U));
  }

  explicit operator float() const {
    const uint32_t aligned = (bits & 0x7FFFU) << 13;
    const bool finite = (bits & 0x7C00U) != 0x7C00U;
    const uint32_t magnitude =
        finite ? std::bit_cast<uint32_t>(std::bit_cast<float>(aligned) * 0x1p112F) : aligned | 0x7F800000U;
    return std::bit_cast<float>(magnitude | (bits & 0x8000U) << 16);
  }
};

/// The upper half of a float32. Conversion from float rounds to nearest even.
struct BFloat16 {
  uint16_t bits = 0;

  BFloat16() = default;

  explicit BFloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    const bool is_nan = (wide & 0x7FFFFFFFU) > 0x7F800000U;
    bits = static_cast<uint16_t>(is_nan ? 0x7FC0U : (wide + 0x7FFFU + ((wide >> 16) & 1U)) >> 16);
  }

  explicit operator float() const { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }
};

}  // namespace lowbeam
