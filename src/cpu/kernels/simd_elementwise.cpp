// The float32 elementwise operations that models spend time in.
#include <numbers>

#include "cpu/kernels/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/simd_elementwise.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lowbeam::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector add(Vector a, Vector b) { return hn::Add(a, b); }
HWY_INLINE Vector sub(Vector a, Vector b) { return hn::Sub(a, b); }
HWY_INLINE Vector mul(Vector a, Vector b) { return hn::Mul(a, b); }
HWY_INLINE Vector div(Vector a, Vector b) { return hn::Div(a, b); }
HWY_INLINE Vector min(Vector a, Vector b) { return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b); }
HWY_INLINE Vector max(Vector a, Vector b) { return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b); }

HWY_INLINE Vector sqrt(Vector x) { return hn::Sqrt(x); }
HWY_INLINE Vector rsqrt(Vector x) { return hn::Div(splat(1), hn::Sqrt(x)); }
HWY_INLINE Vector tanh(Vector x) { return hn::IfThenElse(hn::IsNaN(x), x, hn::Tanh(kFloats, x)); }
HWY_INLINE Vector sigmoid(Vector x) { return hn::Div(splat(1), hn::Add(splat(1), exp(hn::Neg(x)))); }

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

HWY_INLINE Vector gelu(Vector x) {
  const Vector distance = hn::Mul(hn::Abs(x), splat(1 / std::numbers::sqrt2_v<float>));
  const Vector erfc = hn::Exp(kFloats, log_erfc(hn::Min(distance, splat(kErfLimit))));
  const Vector tail = hn::IfThenElseZero(hn::Lt(distance, splat(kErfLimit)), hn::Mul(erfc, splat(0.5F)));
  return hn::Mul(x, hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(splat(1), tail)));
}

/// (1 + tanh(u)) / 2 is sigmoid(2u).
HWY_INLINE Vector gelu_tanh(Vector x) {
  constexpr float kSlope = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  const Vector negated = hn::Mul(x, hn::MulAdd(hn::Mul(x, x), splat(-kSlope * 0.044715F), splat(-kSlope)));
  return hn::Div(x, hn::Add(splat(1), exp(negated)));
}

template <Vector (*kFunction)(Vector)>
void unary(const Row& row) {
  map(
      static_cast<float*>(row.out), row.length, [](Vector x) HWY_ATTR { return kFunction(x); },
      static_cast<const float*>(row.in[0]));
}

template <Vector (*kFunction)(Vector, Vector)>
void binary(const Row& row) {
  map(
      static_cast<float*>(row.out), row.length, [](Vector a, Vector b) HWY_ATTR { return kFunction(a, b); },
      static_cast<const float*>(row.in[0]), static_cast<const float*>(row.in[1]));
}

void install(Kernels& kernels) {
  ByKind<BinaryKind>& binaries = kernels.binary[DType::kF32];
  binaries[BinaryKind::kAdd] = binary<add>;
  binaries[BinaryKind::kSub] = binary<sub>;
  binaries[BinaryKind::kMul] = binary<mul>;
  binaries[BinaryKind::kDiv] = binary<div>;
  binaries[BinaryKind::kMin] = binary<min>;
  binaries[BinaryKind::kMax] = binary<max>;

  ByKind<UnaryKind>& unaries = kernels.unary[DType::kF32];
  unaries[UnaryKind::kSqrt] = unary<sqrt>;
  unaries[UnaryKind::kRsqrt] = unary<rsqrt>;
  unaries[UnaryKind::kExp] = unary<exp>;
  unaries[UnaryKind::kTanh] = unary<tanh>;
  unaries[UnaryKind::kErf] = unary<erf>;
  unaries[UnaryKind::kSigmoid] = unary<sigmoid>;
  kernels.gelu = unary<gelu>;
  kernels.gelu_tanh = unary<gelu_tanh>;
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
