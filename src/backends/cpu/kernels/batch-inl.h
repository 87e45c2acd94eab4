// A batch is several vectors that go through each step of a formula together. A polynomial is one long dependency
// chain, and a processor's out-of-order window is too small to overlap such chains by itself.
#if defined(LOWBEAM_BATCH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOWBEAM_BATCH_INL_H
#undef LOWBEAM_BATCH_INL_H
#else
#define LOWBEAM_BATCH_INL_H
#endif

#include <concepts>
#include <numbers>

#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lowbeam::cpu::HWY_NAMESPACE {

template <int kCount>
struct Batch {
  static constexpr int64_t kLength = kCount * kLanes;
  Vector vectors[kCount];

  // An implicit constructor would not be compiled for this instruction set, and NEON's vectors need that.
  HWY_INLINE Batch() {}  // NOLINT(modernize-use-equals-default,*-member-init)
  template <std::same_as<Vector>... Vectors>
  HWY_INLINE Batch(Vectors... given) : vectors{given...} {}  // NOLINT(*-explicit-*)
};

template <int kCount>
HWY_INLINE Vector member(const Batch<kCount>& batch, int index) {
  return batch.vectors[index];
}
HWY_INLINE Vector member(float number, int /*index*/) { return splat(number); }

/// Applies a vector function to each vector of a batch. The other operands are batches or scalars.
template <auto kFunction, int kCount, class... Others>
HWY_INLINE Batch<kCount> each(const Batch<kCount>& first, const Others&... others) {
  Batch<kCount> result;
#pragma GCC unroll 32
  for (int i = 0; i < kCount; ++i) result.vectors[i] = kFunction(first.vectors[i], member(others, i)...);
  return result;
}

template <int kCount, class Stored>
HWY_INLINE Batch<kCount> load_batch(const Stored* x) {
  Batch<kCount> batch;
#pragma GCC unroll 32
  for (int i = 0; i < kCount; ++i) batch.vectors[i] = load(x + i * kLanes);
  return batch;
}

template <int kCount>
HWY_INLINE Batch<kCount> splat_batch(float number) {
  Batch<kCount> batch;
#pragma GCC unroll 32
  for (int i = 0; i < kCount; ++i) batch.vectors[i] = splat(number);
  return batch;
}

template <int kCount>
HWY_INLINE void store(const Batch<kCount>& batch, float* out) {
#pragma GCC unroll 32
  for (int i = 0; i < kCount; ++i) store(batch.vectors[i], out + i * kLanes);
}

/// out[i] = function(in[i]...), for a function of batches of any size. `out` may be one of the inputs.
template <class Function, class... Inputs>
HWY_INLINE void map_batches(float* out, int64_t length, Function function, const Inputs*... in) {
  using Wide = Batch<4>;
  int64_t i = 0;
  for (; i + Wide::kLength <= length; i += Wide::kLength) store(function(load_batch<4>(in + i)...), out + i);
  if (i == length) return;
  map(
      out + i, length - i, [&](auto... values) HWY_ATTR { return function(Batch<1>(values)...).vectors[0]; },
      in + i...);
}

HWY_INLINE Vector add(Vector a, Vector b) { return hn::Add(a, b); }
HWY_INLINE Vector sub(Vector a, Vector b) { return hn::Sub(a, b); }
HWY_INLINE Vector mul(Vector a, Vector b) { return hn::Mul(a, b); }
HWY_INLINE Vector div(Vector a, Vector b) { return hn::Div(a, b); }
HWY_INLINE Vector mul_add(Vector a, Vector b, Vector c) { return hn::MulAdd(a, b, c); }
HWY_INLINE Vector min(Vector a, Vector b) { return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b); }
HWY_INLINE Vector max(Vector a, Vector b) { return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b); }

// These two propagate a NaN in `x`. On x86 that takes one instruction, which returns its second operand for a NaN.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
HWY_INLINE Vector at_least(Vector x, Vector limit) { return hn::Max(limit, x); }
HWY_INLINE Vector at_most(Vector x, Vector limit) { return hn::Min(limit, x); }
#else
HWY_INLINE Vector at_least(Vector x, Vector limit) { return hn::IfThenElse(hn::Lt(x, limit), limit, x); }
HWY_INLINE Vector at_most(Vector x, Vector limit) { return hn::IfThenElse(hn::Gt(x, limit), limit, x); }
#endif

/// The coefficients run from the highest power down.
template <int kCount, class... Numbers>
HWY_INLINE Batch<kCount> polynomial(const Batch<kCount>& x, float highest, Numbers... lower) {
  Batch<kCount> sum = splat_batch<kCount>(highest);
  ((sum = each<mul_add>(sum, x, lower)), ...);
  return sum;
}

/// The inputs at which `exp_in_range` returns 0 and infinity.
constexpr float kLowestExponent = -88;
constexpr float kHighestExponent = 89;

HWY_INLINE Vector times_power_of_two(Vector x, Vector biased_exponent) {
  return hn::Mul(x, hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kWords, biased_exponent))));
}

/// Accurate to 3e-7 up to 88.3, above which it overflows to infinity slightly early. It propagates NaN.
template <int kCount>
HWY_INLINE Batch<kCount> exp_in_range(const Batch<kCount>& x) {
  // Adding this rounds to an integer, and leaves that integer plus the exponent bias in the low bits.
  constexpr float kRounder = 0x1.8p23F + 127;
  const Batch<kCount> rounded = each<mul_add>(x, std::numbers::log2e_v<float>, kRounder);
  const Batch<kCount> octaves = each<sub>(rounded, kRounder);
#if HWY_NATIVE_FMA
  const Batch<kCount> rest = each<mul_add>(octaves, -std::numbers::ln2_v<float>, x);
#else
  const Batch<kCount> rest = each<mul_add>(octaves, 2.12194440e-4F, each<mul_add>(octaves, -0.693359375F, x));
#endif
  return each<times_power_of_two>(
      polynomial(rest, 0.0082903178F, 0.0418979876F, 0.166676365F, 0.499991491F, 0.999999707F, 1.0F), rounded);
}

/// exp(x - max) for x <= max: a softmax weight before normalization.
template <int kCount>
HWY_INLINE Batch<kCount> softmax_weight(const Batch<kCount>& x, float max) {
  return exp_in_range(each<at_least>(each<sub>(x, max), kLowestExponent));
}

}  // namespace lowbeam::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
