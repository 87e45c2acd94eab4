#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace lowbeam {

/// The C API numbers its dtypes in this order.
// clang-format off
enum class DType : uint8_t {
  kBool, kU8, kI8, kI16, kI32, kI64, kF16, kBF16, kF32, kF64, kU16, kU32, kU64, kF8E4M3, kF8E5M2,
};
// clang-format on

inline constexpr std::array kAllDTypes = {DType::kBool, DType::kU8,  DType::kI8,   DType::kI16,    DType::kI32,
                                          DType::kI64,  DType::kF16, DType::kBF16, DType::kF32,    DType::kF64,
                                          DType::kU16,  DType::kU32, DType::kU64,  DType::kF8E4M3, DType::kF8E5M2};

constexpr bool is_float8(DType dtype) { return dtype == DType::kF8E4M3 || dtype == DType::kF8E5M2; }
constexpr bool is_half(DType dtype) { return dtype == DType::kF16 || dtype == DType::kBF16; }
constexpr bool is_narrow_float(DType dtype) { return is_half(dtype) || is_float8(dtype); }
constexpr bool is_float(DType dtype) { return (dtype >= DType::kF16 && dtype <= DType::kF64) || is_float8(dtype); }
constexpr bool is_integer(DType dtype) { return dtype != DType::kBool && !is_float(dtype); }
constexpr bool is_byte(DType dtype) { return dtype == DType::kU8 || dtype == DType::kI8; }

/// These are only moved and cast. A graph does its arithmetic on them in their `compute_type`.
constexpr bool is_storage_type(DType dtype) { return dtype >= DType::kU16; }

constexpr bool is_unsigned(DType dtype) { return dtype <= DType::kU8 || (is_storage_type(dtype) && is_integer(dtype)); }

/// NumPy lacks the others, so float32 arrays stand for them.
constexpr bool is_in_numpy(DType dtype) { return dtype != DType::kBF16 && !is_float8(dtype); }

/// The minimum of int8 or uint8.
constexpr int lowest_byte(DType dtype) { return dtype == DType::kI8 ? -128 : 0; }

constexpr int64_t size_of(DType dtype) {
  constexpr std::array kSizes = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8, 2, 4, 8, 1, 1};
  return kSizes[static_cast<size_t>(dtype)];
}

/// The type that arithmetic on `dtype` is done in, before the result is rounded or wrapped back.
constexpr DType compute_type(DType dtype) {
  if (is_narrow_float(dtype)) return DType::kF32;
  return is_integer(dtype) ? DType::kI64 : dtype;
}

/// PyTorch's name: "float32".
std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);

}  // namespace lowbeam
