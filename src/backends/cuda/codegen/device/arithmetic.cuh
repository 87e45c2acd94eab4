// The elementwise operations, on the types that `to_compute` returns. `base/element_math.h` has the host's versions.
#pragma once

#include "elements.cuh"

// clang-format off
template <class T> T op_floor(T x) { return floor(x); }
template <class T> T op_ceil(T x) { return ceil(x); }
template <class T> T op_round(T x) { return rint(x); }
template <class T> T op_trunc(T x) { return trunc(x); }
template <class T> T op_sqrt(T x) { return sqrt(x); }
template <class T> T op_rsqrt(T x) { return rsqrt(x); }
template <class T> T op_exp(T x) { return exp(x); }
template <class T> T op_expm1(T x) { return expm1(x); }
template <class T> T op_log(T x) { return log(x); }
template <class T> T op_log1p(T x) { return log1p(x); }
template <class T> T op_sin(T x) { return sin(x); }
template <class T> T op_cos(T x) { return cos(x); }
template <class T> T op_tan(T x) { return tan(x); }
template <class T> T op_atan(T x) { return atan(x); }
template <class T> T op_tanh(T x) { return tanh(x); }
template <class T> T op_erf(T x) { return erf(x); }
template <class T> T op_sigmoid(T x) { return 1 / (1 + exp(-x)); }
template <class T> T op_neg(T x) { return -x; }
template <class T> T op_abs(T x) { return fabs(x); }

template <class T> T op_add(T a, T b) { return a + b; }
template <class T> T op_sub(T a, T b) { return a - b; }
template <class T> T op_mul(T a, T b) { return a * b; }
template <class T> T op_div(T a, T b) { return a / b; }
template <class T> T op_rem(T a, T b) { return fmod(a, b); }
template <class T> T op_pow(T a, T b) { return pow(a, b); }
template <class T> T op_min(T a, T b) { return a < b || a != a ? a : b; }
template <class T> T op_max(T a, T b) { return a > b || a != a ? a : b; }
template <class T> T op_and(T a, T b) { return a & b; }
template <class T> T op_or(T a, T b) { return a | b; }
template <class T> T op_xor(T a, T b) { return a ^ b; }

template <class T> bool op_equal(T a, T b) { return a == b; }
template <class T> bool op_not_equal(T a, T b) { return a != b; }
template <class T> bool op_less(T a, T b) { return a < b; }
template <class T> bool op_less_equal(T a, T b) { return a <= b; }
// clang-format on

inline bool op_not(bool x) { return !x; }
inline i64 op_not(i64 x) { return ~x; }

// Integer arithmetic wraps. The caller reports a division by zero.
inline i64 op_neg(i64 x) { return static_cast<i64>(0 - static_cast<u64>(x)); }
inline i64 op_abs(i64 x) { return x < 0 ? op_neg(x) : x; }
inline i64 op_add(i64 a, i64 b) { return static_cast<i64>(static_cast<u64>(a) + static_cast<u64>(b)); }
inline i64 op_sub(i64 a, i64 b) { return static_cast<i64>(static_cast<u64>(a) - static_cast<u64>(b)); }
inline i64 op_mul(i64 a, i64 b) { return static_cast<i64>(static_cast<u64>(a) * static_cast<u64>(b)); }
inline i64 op_div(i64 a, i64 b) { return b == -1 || b == 0 ? op_neg(a) : a / b; }
inline i64 op_rem(i64 a, i64 b) { return b == -1 || b == 0 ? 0 : a % b; }

inline i64 op_pow(i64 base, i64 exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  i64 result = 1;
  for (auto rest = static_cast<u64>(exponent); rest != 0; rest >>= 1, base = op_mul(base, base)) {
    if ((rest & 1) != 0) result = op_mul(result, base);
  }
  return result;
}

template <class T>
T op_gelu(T x) {
  return T(0.5) * x * (1 + erf(x * T(0.70710678118654752)));
}

template <class T>
T op_gelu_tanh(T x) {
  return T(0.5) * x * (1 + tanh(T(0.79788456080286536) * (x + T(0.044715) * x * x * x)));
}

// The combining operations of reductions, as function objects.
// clang-format off
struct by_sum { template <class T> T operator()(T a, T b) const { return op_add(a, b); } };
struct by_product { template <class T> T operator()(T a, T b) const { return op_mul(a, b); } };
struct by_min { template <class T> T operator()(T a, T b) const { return op_min(a, b); } };
struct by_max { template <class T> T operator()(T a, T b) const { return op_max(a, b); } };
// clang-format on

// For an online softmax, in which a NaN spreads through the total and need not be the maximum.
struct by_fmax {
  f32 operator()(f32 a, f32 b) const { return fmax(a, b); }
};

/// What to subtract from the scores, so that those of a fully masked row give 0 and not NaN.
inline f32 softmax_shift(f32 max_score) { return max_score == -infinity() ? 0 : max_score; }

// These are for results that are rounded to half precision next.

inline f32 quick_exp2(f32 x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x));
  return x;
#else
  return pow(2.0F, x);
#endif
}

inline f32 quick_exp(f32 x) { return quick_exp2(x * 1.44269504F); }

/// `erf` would take longer than moving the elements does. The polynomial is a weighted least-squares fit to the
/// logarithm of the normal distribution's tail. The tail is then right to 2e-5 of itself up to 5, and falls for ever.
inline f32 op_quick_gelu(f32 x) {
  constexpr f32 kFactors[] = {
      5.678045e-5F, -8.9699944e-4F, 8.394158e-3F, -5.3764395e-2F, -0.45862567F, -1.1511973F, -1};
  f32 logarithm = -1.5675387e-6F;
#pragma unroll
  for (const f32 factor : kFactors) logarithm = fma(logarithm, fabs(x), factor);
  const f32 tail = quick_exp2(logarithm);
  return x * (x > 0 ? 1 - tail : tail);
}
