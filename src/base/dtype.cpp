#include "base/dtype.h"

namespace lowbeam {

std::string_view name_of(DType dtype) {
  constexpr std::array<std::string_view, kAllDTypes.size()> kNames = {
      "bool",    "uint8",   "int8",   "int16",  "int32",  "int64",         "float16",    "bfloat16",
      "float32", "float64", "uint16", "uint32", "uint64", "float8_e4m3fn", "float8_e5m2"};
  return kNames[static_cast<size_t>(dtype)];
}

std::optional<DType> dtype_named(std::string_view name) {
  for (const DType dtype : kAllDTypes) {
    if (name_of(dtype) == name) return dtype;
  }
  return std::nullopt;
}

}  // namespace lowbeam
