// The unary float32 functions that models spend time in.
#include <numbers>

#include "backends/cpu/kernels/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/simd_elementwise.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/batch-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lowbeam::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector neg(Vector x) { return hn::Neg(x); }
HWY_INLINE Vector abs(Vector x) { return hn::Abs(x); }
[[maybe_unused]] HWY_INLINE Vector round(Vector x) { return hn::Round(x); }
HWY_INLINE Vector sqrt(Vector x) { return hn::Sqrt(x); }
HWY_INLINE Vector rsqrt(Vector x) { return hn::Div(splat(1), hn::Sqrt(x)); }

/// Highway's exp is defined only up to 104, where the result is already infinite, and it turns NaN into 0.
HWY_INLINE Vector exp(Vector x) { return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(kFloats, hn::Min(x, splat(104.0F)))); }

/// Beyond this, erf rounds to 1.
constexpr float kErfLimit = 4;

/// log(erfc(x)) for x from 0 to the limit: x times a minimax polynomial, fitted so that the error in erfc is 3e-8.
HWY_INLINE Vector log_erfc(Vector x) {
  constexpr std::array kFromHighest = {-5.12186816e-05F, 0.000346590852F, -0.00102419208F, -0.000647254637F,
                                       0.0197208952F,    -0.102989152F,   -0.63658309F,    -1.12838125F};
  Vector sum = splat(3.01304499e-06F);
  for (const float coefficient : kFromHighest) sum = hn::MulAdd(sum, x, splat(coefficient));
  return hn::Mul(sum, x);
}

HWY_INLINE Vector erf(Vector x) {
  const Vector magnitude = hn::Expm1(kFloats, log_erfc(hn::Min(hn::Abs(x), splat(kErfLimit))));
  return hn::IfThenElse(hn::IsNaN(x), x, hn::CopySign(magnitude, x));
}

template <int kCount>
HWY_INLINE Batch<kCount> one_plus_exp(const Batch<kCount>& x) {
  return each<add>(exp_in_range(each<at_most>(each<at_least>(x, kLowestExponent), kHighestExponent)), 1.0F);
}

struct Sigmoid {
  template <int kCount>
  HWY_INLINE Batch<kCount> operator()(const Batch<kCount>& x) const {
    return each<div>(splat_batch<kCount>(1), one_plus_exp(each<neg>(x)));
  }
};

/// Uses the Taylor series near 0, where the exponential formula suffers from cancellation.
HWY_INLINE Vector choose_tanh(Vector x, Vector by_series, Vector by_formula) {
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(0.35F)), by_series, hn::CopySign(by_formula, x));
}

struct Tanh {
  template <int kCount>
  HWY_INLINE Batch<kCount> operator()(const Batch<kCount>& x) const {
    const Batch<kCount> series =
        polynomial(each<mul>(x, x), -1382.0F / 155925, 62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F);
    const Batch<kCount> falling = each<div>(splat_batch<kCount>(-2), one_plus_exp(each<mul>(each<abs>(x), 2.0F)));
    return each<choose_tanh>(x, each<mul>(series, x), each<add>(falling, 1.0F));
  }
};

struct Silu {
  template <int kCount>
  HWY_INLINE Batch<kCount> operator()(const Batch<kCount>& x) const {
    return each<div>(x, one_plus_exp(each<neg>(x)));
  }
};

/// x times the normal distribution function at x, given the distribution's tail probability beyond |x|.
HWY_INLINE Vector gate(Vector x, Vector tail) {
  constexpr float kFitted = 5.5F;
  tail = hn::IfThenElseZero(hn::Lt(hn::Abs(x), splat(kFitted)), tail);
  return hn::Mul(x, hn::IfNegativeThenElse(x, tail, hn::Sub(splat(1), tail)));
}

/// The logarithm of the tail is a minimax polynomial, fitted so that the error in the result is 5e-8. It gets a pass of
/// its own, because together with the exponential it is too long a dependency chain for iterations to overlap.
void gelu(const Row& row) {
  auto* out = static_cast<float*>(row.out);
  const auto* in = static_cast<const float*>(row.in[0]);
  const auto log_tail = [](const auto& x) HWY_ATTR {
    return polynomial(each<abs>(x), 3.83102853e-06F, -1.83535838e-05F, -0.000358781043F, 0.00523268721F, -0.0366110395F,
                      -0.318230785F, -0.797892018F, -std::numbers::ln2_v<float>);
  };
  const auto gated = [](const auto& x, const auto& logarithm)
                         HWY_ATTR { return each<gate>(x, exp_in_range(logarithm)); };
  map_batches(out, row.length, log_tail, in);
  map_batches(out, row.length, gated, in, out);
}

/// (1 + tanh(u)) / 2 is sigmoid(2u).
struct GeluTanh {
  template <int kCount>
  HWY_INLINE Batch<kCount> operator()(const Batch<kCount>& x) const {
    constexpr float kSlope = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
    return each<div>(x, one_plus_exp(each<mul>(x, polynomial(each<mul>(x, x), -kSlope * 0.044715F, -kSlope))));
  }
};

template <class Function>
void in_batches(const Row& row) {
  map_batches(static_cast<float*>(row.out), row.length, Function(), static_cast<const float*>(row.in[0]));
}

template <Vector (*kFunction)(Vector)>
void unary(const Row& row) {
  map(
      static_cast<float*>(row.out), row.length, [](Vector x) HWY_ATTR { return kFunction(x); },
      static_cast<const float*>(row.in[0]));
}

void install(Kernels& kernels) {
  ByKind<UnaryKind>& unaries = kernels.unary[DType::kF32];
  unaries[UnaryKind::kNeg] = unary<neg>;
  unaries[UnaryKind::kAbs] = unary<abs>;
#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128  // those targets add 0.5, and so round twice
  unaries[UnaryKind::kRound] = unary<round>;
#endif
  unaries[UnaryKind::kSqrt] = unary<sqrt>;
  unaries[UnaryKind::kRsqrt] = unary<rsqrt>;
  unaries[UnaryKind::kExp] = unary<exp>;
  unaries[UnaryKind::kTanh] = in_batches<Tanh>;
  unaries[UnaryKind::kErf] = unary<erf>;
  unaries[UnaryKind::kSigmoid] = in_batches<Sigmoid>;
  kernels.silu = in_batches<Silu>;
  kernels.gelu = gelu;
  kernels.gelu_tanh = in_batches<GeluTanh>;
}

}  // namespace
}  // namespace lowbeam::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lowbeam::cpu {
HWY_EXPORT(install);
void install_simd_elementwise(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace lowbeam::cpu
#endif
