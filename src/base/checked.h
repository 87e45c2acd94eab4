// Integer arithmetic for sizes: it rounds as Python does, and never overflows silently.
#pragma once

#include <cstdint>

#include "base/error.h"

namespace lowbeam {

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail("a size overflows 64 bits: {} + {}", a, b);
  return sum;
}

inline int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) fail("a size overflows 64 bits: {} * {}", a, b);
  return product;
}

/// Python's `a // b`.
inline int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == 0) fail("a size is divided by zero");
  if (b == -1) return checked_mul(a, -1);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

/// Python's `a % b`.
inline int64_t floor_remainder(int64_t a, int64_t b) {
  if (b == 0) fail("a size is divided by zero");
  const int64_t rest = b == -1 ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/// For `a >= 0` and `b > 0`.
constexpr int64_t ceil_quotient(int64_t a, int64_t b) { return a / b + (a % b != 0 ? 1 : 0); }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_quotient(a, multiple) * multiple; }

}  // namespace lowbeam
