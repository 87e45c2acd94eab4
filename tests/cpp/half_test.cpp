#include "base/half.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace lowbeam {
namespace {

/// The value of a positive bit pattern, from the definition of the format.
float value_of(int bits, int fraction_bits, int bias) {
  const int exponent = bits >> fraction_bits;
  const int fraction = bits & ((1 << fraction_bits) - 1);
  const int significand = exponent == 0 ? fraction : fraction + (1 << fraction_bits);
  return std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - bias - fraction_bits);
}

template <class Half>
void check_every_value(int fraction_bits, int bias, int infinity) {
  for (int bits = 0; bits < infinity; ++bits) {
    const float value = value_of(bits, fraction_bits, bias);
    ASSERT_EQ(Half(value).bits, bits);
    ASSERT_EQ(Half(-value).bits, bits | 0x8000);
    ASSERT_EQ(static_cast<float>(Half(value)), value);

    const float tie = value + (value_of(bits | 1, fraction_bits, bias) - value_of(bits & ~1, fraction_bits, bias)) / 2;
    ASSERT_EQ(Half(std::nextafter(tie, 0.0F)).bits, bits);
    ASSERT_EQ(Half(tie).bits, bits + bits % 2);
    ASSERT_EQ(Half(std::nextafter(tie, std::numeric_limits<float>::infinity())).bits, bits + 1);
  }
  EXPECT_TRUE(std::isinf(static_cast<float>(Half(std::numeric_limits<float>::infinity()))));
  EXPECT_TRUE(std::isnan(static_cast<float>(Half(std::bit_cast<float>(0x7F800001U)))));
}

TEST(Half, Float16RoundsToNearestEven) { check_every_value<Float16>(10, 15, 0x7C00); }

TEST(Half, BFloat16RoundsToNearestEven) { check_every_value<BFloat16>(7, 127, 0x7F80); }

}  // namespace
}  // namespace lowbeam
