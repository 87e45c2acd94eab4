// Helpers shared by the SIMD kernels. Highway includes this once for each instruction set, hence the toggling guard.
#if defined(LOWBEAM_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOWBEAM_VECTOR_INL_H
#undef LOWBEAM_VECTOR_INL_H
#else
#define LOWBEAM_VECTOR_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <array>
#include <concepts>
#include <cstring>
#include <type_traits>

#include "backends/cpu/kernels/matrix.h"
#include "base/float8.h"
#include "base/half.h"

// Elsewhere Highway emulates float16, and gets infinity, NaN and rounding wrong.
#undef LOWBEAM_NATIVE_FLOAT16
#define LOWBEAM_NATIVE_FLOAT16 \
  ((HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) || (HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON))

HWY_BEFORE_NAMESPACE();
namespace lowbeam::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Words = hn::RebindToUnsigned<Floats>;
using Integers = hn::RebindToSigned<Floats>;
using Vector = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr Words kWords;
constexpr Integers kIntegers;
constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(kFloats));

HWY_INLINE Vector splat(float value) { return hn::Set(kFloats, value); }

HWY_INLINE hn::Vec<Words> load_bits(const void* halves) {
  return hn::PromoteTo(kWords, hn::LoadU(hn::Rebind<uint16_t, Floats>(), static_cast<const uint16_t*>(halves)));
}

HWY_INLINE Vector load(const float* x) { return hn::LoadU(kFloats, x); }

HWY_INLINE Vector load(const BFloat16* x) { return hn::BitCast(kFloats, hn::ShiftLeft<16>(load_bits(x))); }

using Shorts = hn::Rebind<uint16_t, Floats>;

HWY_INLINE Vector from_float16(hn::Vec<Shorts> halves) {
#if LOWBEAM_NATIVE_FLOAT16
  return hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), halves));
#else
  const auto bits = hn::PromoteTo(kWords, halves);
  const Vector aligned = hn::BitCast(kFloats, hn::ShiftLeft<13>(hn::And(bits, hn::Set(kWords, 0x7FFFU))));
  const Vector finite = hn::Mul(aligned, splat(0x1p112F));
  const Vector magnitude = hn::IfThenElse(hn::Lt(finite, splat(65536.0F)), finite, hn::Or(aligned, hn::Inf(kFloats)));
  return hn::CopySign(magnitude, hn::BitCast(kFloats, hn::ShiftLeft<16>(bits)));
#endif
}

HWY_INLINE Vector load(const Float16* x) { return from_float16(hn::LoadU(Shorts(), &x->bits)); }

HWY_INLINE Vector load(const Float8E5M2* x) {
  return from_float16(hn::ShiftLeft<8>(hn::PromoteTo(Shorts(), hn::LoadU(hn::Rebind<uint8_t, Floats>(), &x->bits))));
}

HWY_INLINE Vector load(const Float8E4M3* x) {
  const auto bytes = hn::LoadU(hn::Rebind<int8_t, Floats>(), reinterpret_cast<const int8_t*>(x));
  const auto shifted = hn::BitCast(Shorts(), hn::ShiftLeft<7>(hn::PromoteTo(hn::RebindToSigned<Shorts>(), bytes)));
  // The sign now fills the top two bits. The lower of them must be set only for a NaN, whose seven ones carry into it.
  const auto top_of_exponent = hn::Set(Shorts(), 0x4000);
  const auto fields = hn::AndNot(top_of_exponent, shifted);
  const auto carry = hn::And(hn::Add(fields, hn::Set(Shorts(), 0x80)), top_of_exponent);
  return hn::Mul(from_float16(hn::Or(fields, carry)), splat(256));
}

template <std::integral Byte>
HWY_INLINE Vector load(const Byte* x) {
  return hn::ConvertTo(kFloats, hn::PromoteTo(kIntegers, hn::LoadU(hn::Rebind<Byte, Floats>(), x)));
}

/// Loads from a matrix of any dtype that has a `load` overload.
HWY_INLINE Vector load(const Matrix& matrix, int64_t row, int64_t column) {
  const int64_t index = row * matrix.row_stride + column;
  if (matrix.dtype == DType::kF32) return load(static_cast<const float*>(matrix.data) + index);
  if (matrix.dtype == DType::kBF16) return load(static_cast<const BFloat16*>(matrix.data) + index);
  if (matrix.dtype == DType::kU8) return load(static_cast<const uint8_t*>(matrix.data) + index);
  if (matrix.dtype == DType::kI8) return load(static_cast<const int8_t*>(matrix.data) + index);
  return load(static_cast<const Float16*>(matrix.data) + index);
}

HWY_INLINE void store(Vector value, float* out) { hn::StoreU(value, kFloats, out); }

/// Loads less than a full vector, and fills the other lanes with `padding`. Where masked loads may fault, it copies.
template <class T>
HWY_INLINE Vector load_few(const T* x, int64_t count, T padding = T{}) {
  if constexpr (!HWY_MEM_OPS_MIGHT_FAULT && std::is_same_v<T, float>) {
    const auto first = hn::FirstN(kFloats, count);
    return hn::IfThenElse(first, hn::MaskedLoad(first, kFloats, x), splat(padding));
  } else {
    std::array<T, kLanes> lanes;
    lanes.fill(padding);
    for (int64_t i = 0; i < count; ++i) lanes[i] = x[i];
    return load(lanes.data());
  }
}

HWY_INLINE void store_few(Vector value, float* out, int64_t count) {
#if HWY_MEM_OPS_MIGHT_FAULT
  std::array<float, kLanes> lanes;
  store(value, lanes.data());
  for (int64_t i = 0; i < count; ++i) out[i] = lanes[i];
#else
  hn::BlendedStore(value, hn::FirstN(kFloats, count), kFloats, out);
#endif
}

/// out[i] = function(in[i]...), a vector at a time. `out` may be one of the inputs.
template <class Function, class... Inputs>
HWY_INLINE void map(float* out, int64_t length, Function function, const Inputs*... in) {
  if (length < kLanes) {
    store_few(function(load_few(in, length)...), out, length);
    return;
  }
  // The last vector may overlap the one before, so it is computed first and stored last.
  const Vector last = function(load(in + length - kLanes)...);
  for (int64_t i = 0; i + kLanes < length; i += kLanes) store(function(load(in + i)...), out + i);
  store(last, out + length - kLanes);
}

HWY_INLINE float sum_of_lanes(Vector x) { return hn::GetLane(hn::SumOfLanes(kFloats, x)); }

/// It may ignore a NaN.
HWY_INLINE float max_of_lanes(Vector x) { return hn::GetLane(hn::MaxOfLanes(kFloats, x)); }

}  // namespace lowbeam::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
