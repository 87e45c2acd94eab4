#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace lowbeam {

enum class DType : uint8_t { kBool, kU8, kI8, kI16, kI32, kI64, kF16, kBF16, kF32, kF64 };

inline constexpr std::array kAllDTypes = {DType::kBool, DType::kU8,  DType::kI8,   DType::kI16, DType::kI32,
                                          DType::kI64,  DType::kF16, DType::kBF16, DType::kF32, DType::kF64};

constexpr bool is_float(DType dtype) { return dtype >= DType::kF16; }
constexpr bool is_half(DType dtype) { return dtype == DType::kF16 || dtype == DType::kBF16; }
constexpr bool is_integer(DType dtype) { return dtype != DType::kBool && !is_float(dtype); }
constexpr bool is_byte(DType dtype) { return dtype == DType::kU8 || dtype == DType::kI8; }

/// The minimum of int8 or uint8.
constexpr int lowest_byte(DType dtype) { return dtype == DType::kI8 ? -128 : 0; }

constexpr int64_t size_of(DType dtype) {
  constexpr std::array kSizes = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8};
  return kSizes[static_cast<size_t>(dtype)];
}

/// The type that arithmetic on `dtype` is done in, before the result is rounded or wrapped back.
constexpr DType compute_type(DType dtype) {
  if (is_half(dtype)) return DType::kF32;
  return is_integer(dtype) ? DType::kI64 : dtype;
}

/// PyTorch's name: "float32".
std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);

}  // namespace lowbeam
