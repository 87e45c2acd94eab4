// The scalar semantics of each elementwise kind, on the compute types: float, double, int64_t and Bool. A kind must be
// defined on its operand's type (`is_defined_on`).
#pragma once

#include <cmath>
#include <concepts>
#include <limits>

#include "base/element.h"
#include "base/elementwise.h"
#include "base/error.h"

namespace lowbeam {

template <std::floating_point T>
[[gnu::always_inline]] inline T compute(UnaryKind kind, T x) {
  switch (kind) {
    case UnaryKind::kNeg: return -x;
    case UnaryKind::kAbs: return std::abs(x);
    case UnaryKind::kFloor: return std::floor(x);
    case UnaryKind::kCeil: return std::ceil(x);
    case UnaryKind::kRound: return std::nearbyint(x);
    case UnaryKind::kTrunc: return std::trunc(x);
    case UnaryKind::kSqrt: return std::sqrt(x);
    case UnaryKind::kRsqrt: return 1 / std::sqrt(x);
    case UnaryKind::kExp: return std::exp(x);
    case UnaryKind::kExpm1: return std::expm1(x);
    case UnaryKind::kLog: return std::log(x);
    case UnaryKind::kLog1p: return std::log1p(x);
    case UnaryKind::kSin: return std::sin(x);
    case UnaryKind::kCos: return std::cos(x);
    case UnaryKind::kTan: return std::tan(x);
    case UnaryKind::kAtan: return std::atan(x);
    case UnaryKind::kTanh: return std::tanh(x);
    case UnaryKind::kErf: return std::erf(x);
    case UnaryKind::kSigmoid: return 1 / (1 + std::exp(-x));
    case UnaryKind::kNot: break;
  }
  return x;
}

[[gnu::always_inline]] inline int64_t compute(UnaryKind kind, int64_t x) {
  if (kind == UnaryKind::kNot) return ~x;
  return kind == UnaryKind::kAbs && x >= 0 ? x : static_cast<int64_t>(0 - static_cast<uint64_t>(x));
}

[[gnu::always_inline]] inline Bool compute(UnaryKind /*not*/, Bool x) { return static_cast<Bool>(x == Bool{}); }

/// Min and max propagate a NaN from either side. The remainder has the sign of `a`.
template <std::floating_point T>
[[gnu::always_inline]] inline T compute(BinaryKind kind, T a, T b) {
  switch (kind) {
    case BinaryKind::kAdd: return a + b;
    case BinaryKind::kSub: return a - b;
    case BinaryKind::kMul: return a * b;
    case BinaryKind::kDiv: return a / b;
    case BinaryKind::kRem: return std::fmod(a, b);
    case BinaryKind::kPow: return std::pow(a, b);
    case BinaryKind::kMin: return a < b || std::isnan(a) ? a : b;
    default: return a > b || std::isnan(a) ? a : b;
  }
}

/// Wraps on overflow. A negative exponent gives the exact result truncated towards zero, and 0 for a base of 0.
inline int64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1;
  auto square = static_cast<uint64_t>(base);
  for (auto rest = static_cast<uint64_t>(exponent); rest != 0; rest >>= 1, square *= square) {
    if ((rest & 1) != 0) result *= square;
  }
  return static_cast<int64_t>(result);
}

/// Wraps on overflow. Division truncates towards zero, and throws on a zero divisor.
[[gnu::always_inline]] inline int64_t compute(BinaryKind kind, int64_t a, int64_t b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  if ((kind == BinaryKind::kDiv || kind == BinaryKind::kRem) && b == 0) fail("an integer is divided by zero");
  switch (kind) {
    case BinaryKind::kAdd: return static_cast<int64_t>(x + y);
    case BinaryKind::kSub: return static_cast<int64_t>(x - y);
    case BinaryKind::kMul: return static_cast<int64_t>(x * y);
    case BinaryKind::kDiv: return b == -1 ? static_cast<int64_t>(0 - x) : a / b;
    case BinaryKind::kRem: return b == -1 ? 0 : a % b;
    case BinaryKind::kPow: return integer_power(a, b);
    case BinaryKind::kMin: return a < b ? a : b;
    case BinaryKind::kMax: return a > b ? a : b;
    case BinaryKind::kAnd: return a & b;
    case BinaryKind::kOr: return a | b;
    default: return a ^ b;
  }
}

[[gnu::always_inline]] inline Bool compute(BinaryKind kind, Bool a, Bool b) {
  const auto x = cast_element<uint8_t>(a);
  const auto y = cast_element<uint8_t>(b);
  if (kind == BinaryKind::kXor) return static_cast<Bool>(x ^ y);
  return static_cast<Bool>(kind == BinaryKind::kAnd || kind == BinaryKind::kMin ? x & y : x | y);
}

template <class T>
[[gnu::always_inline]] inline Bool compare(BinaryKind kind, T a, T b) {
  if constexpr (std::is_same_v<T, Bool>) {
    return compare(kind, cast_element<uint8_t>(a), cast_element<uint8_t>(b));
  } else {
    switch (kind) {
      case BinaryKind::kEqual: return static_cast<Bool>(a == b);
      case BinaryKind::kNotEqual: return static_cast<Bool>(a != b);
      case BinaryKind::kLess: return static_cast<Bool>(a < b);
      default: return static_cast<Bool>(a <= b);
    }
  }
}

/// The identity element of a reduction.
template <class T>
T identity_of(ReduceKind kind) {
  using Limits = std::numeric_limits<T>;
  if constexpr (std::is_same_v<T, Bool>) {
    return static_cast<Bool>(kind == ReduceKind::kMin || kind == ReduceKind::kProduct);
  } else {
    if (kind == ReduceKind::kMin) return Limits::has_infinity ? Limits::infinity() : Limits::max();
    if (kind == ReduceKind::kMax) return Limits::has_infinity ? -Limits::infinity() : Limits::min();
    return kind == ReduceKind::kSum ? 0 : 1;
  }
}

/// The order of a sort: NaN is the greatest.
template <class T>
bool sorts_before(T a, T b) {
  if constexpr (std::floating_point<T>) {
    return a < b || (std::isnan(b) && !std::isnan(a));
  } else {
    return compare(BinaryKind::kLess, a, b) != Bool{};
  }
}

/// Calls `visit` with a zero of the type that `compute_type(dtype)` names.
template <class Visit>
decltype(auto) with_compute_type(DType dtype, Visit&& visit) {
  switch (compute_type(dtype)) {
    case DType::kBool: return visit(Bool{});
    case DType::kI64: return visit(int64_t{});
    case DType::kF32: return visit(float{});
    default: return visit(double{});
  }
}

}  // namespace lowbeam
