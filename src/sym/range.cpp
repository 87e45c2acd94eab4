#include "sym/range.h"

#include <algorithm>

#include "base/checked.h"

namespace lowbeam::sym {
namespace {

bool is_infinite(int64_t bound) { return bound >= kUnbounded || bound <= -kUnbounded; }

int64_t infinity_like(int64_t sign) { return sign < 0 ? -kUnbounded : kUnbounded; }

/// `outward` is the infinity at the end of the range that these bounds belong to.
int64_t add_bounds(int64_t a, int64_t b, int64_t outward) {
  if ((is_infinite(a) && infinity_like(a) == outward) || (is_infinite(b) && infinity_like(b) == outward)) {
    return outward;
  }
  int64_t sum = 0;
  return __builtin_add_overflow(a, b, &sum) ? infinity_like(a) : std::max(sum, -kUnbounded);
}

int64_t multiply_bounds(int64_t a, int64_t b) {
  if (a == 0 || b == 0) return 0;
  int64_t product = 0;
  if (is_infinite(a) || is_infinite(b) || __builtin_mul_overflow(a, b, &product)) {
    return (a < 0) == (b < 0) ? kUnbounded : -kUnbounded;
  }
  return std::max(product, -kUnbounded);
}

}  // namespace

Range operator+(Range a, Range b) {
  return {add_bounds(a.min, b.min, -kUnbounded), add_bounds(a.max, b.max, kUnbounded)};
}

Range operator*(Range a, Range b) {
  const auto [low, high] = std::minmax({multiply_bounds(a.min, b.min), multiply_bounds(a.min, b.max),
                                        multiply_bounds(a.max, b.min), multiply_bounds(a.max, b.max)});
  return {low, high};
}

// Dividing by zero is an error, so here and in `mod` a divisor that is not negative is at least 1.
Range floor_div(Range a, Range b) {
  if (b.min < 0 || b.max == 0) return {};
  const int64_t smallest = std::max<int64_t>(b.min, 1);
  return {a.min <= -kUnbounded ? -kUnbounded : floor_quotient(a.min, a.min < 0 ? smallest : b.max),
          a.max == kUnbounded ? kUnbounded : floor_quotient(a.max, a.max < 0 ? b.max : smallest)};
}

Range mod(Range a, Range b) {
  if (b.min < 0 || b.max == 0) return {};
  const int64_t largest = b.max == kUnbounded ? kUnbounded : b.max - 1;
  return {0, a.min >= 0 ? std::min(a.max, largest) : largest};
}

}  // namespace lowbeam::sym
