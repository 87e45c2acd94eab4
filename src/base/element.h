// The C++ type behind each dtype, and what a cast does to one element.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "base/dtype.h"
#include "base/float8.h"
#include "base/half.h"

namespace lowbeam {

/// One byte, true unless 0. A file may hold any byte here, which would be undefined behavior in a C++ `bool`.
enum class Bool : uint8_t {};

/// Calls `visit` with a zero of the element type of `dtype`.
template <class Visit>
decltype(auto) with_element_type(DType dtype, Visit&& visit) {
  switch (dtype) {
    case DType::kBool: return visit(Bool{});
    case DType::kU8: return visit(uint8_t{});
    case DType::kI8: return visit(int8_t{});
    case DType::kI16: return visit(int16_t{});
    case DType::kI32: return visit(int32_t{});
    case DType::kI64: return visit(int64_t{});
    case DType::kF16: return visit(Float16{});
    case DType::kBF16: return visit(BFloat16{});
    case DType::kF32: return visit(float{});
    case DType::kU16: return visit(uint16_t{});
    case DType::kU32: return visit(uint32_t{});
    case DType::kU64: return visit(uint64_t{});
    case DType::kF8E4M3: return visit(Float8E4M3{});
    case DType::kF8E5M2: return visit(Float8E5M2{});
    case DType::kF64: break;
  }
  return visit(double{});
}

/// Whether `T` is a float that is narrower than float32, and is converted through it.
template <class T>
inline constexpr bool kIsNarrowFloat = std::is_class_v<T>;

/// Casts as PyTorch does: integers wrap, and floats are truncated towards zero. A float that no integer can hold, where
/// PyTorch's result is unspecified, becomes the lowest int64 and then wraps.
template <class To, class From>
To cast_element(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<From, Bool>) {
    return cast_element<To>(static_cast<uint8_t>(value != Bool{}));
  } else if constexpr (kIsNarrowFloat<From>) {
    return cast_element<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, Bool>) {
    return static_cast<Bool>(value != 0);
  } else if constexpr (kIsNarrowFloat<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    if (std::is_same_v<To, uint64_t> && value >= 0x1p63F && value < 0x1p64F) return static_cast<To>(value);
    const bool fits = value >= -0x1p63F && value < 0x1p63F;
    return static_cast<To>(fits ? static_cast<int64_t>(value) : std::numeric_limits<int64_t>::min());
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace lowbeam
