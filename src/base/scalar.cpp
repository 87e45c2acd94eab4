#include "base/scalar.h"

#include <fmt/core.h>

#include <cstring>
#include <limits>

#include "base/element_math.h"

namespace lowbeam {

Scalar Scalar::load(DType dtype, const void* element) {
  Scalar scalar;
  scalar.dtype_ = dtype;
  std::memcpy(&scalar.bits_, element, size_of(dtype));
  return scalar;
}

Scalar Scalar::lowest(DType dtype) {
  switch (dtype) {
    case DType::kF8E4M3: return {dtype, -448.0};
    case DType::kF8E5M2: return {dtype, -57344.0};
    case DType::kF16: return {dtype, -65504.0};
    case DType::kBF16: return {dtype, -0x1.FEp127};
    case DType::kF32: return {dtype, double{std::numeric_limits<float>::lowest()}};
    default: return {dtype, std::numeric_limits<double>::lowest()};
  }
}

Scalar Scalar::cast(DType dtype) const {
  return with_element_type(dtype_, [&](auto from) {
    std::memcpy(static_cast<void*>(&from), &bits_, sizeof(from));
    return with_element_type(dtype, [&]<class To>(To /*zero*/) {
      const To to = cast_element<To>(from);
      return load(dtype, &to);
    });
  });
}

double Scalar::to_double() const { return std::bit_cast<double>(cast(DType::kF64).bits_); }

int64_t Scalar::to_integer() const { return std::bit_cast<int64_t>(cast(DType::kI64).bits_); }

std::string Scalar::str() const {
  return is_float(dtype_) ? fmt::format("{}", to_double()) : fmt::format("{}", to_integer());
}

Scalar identity_element(ReduceKind kind, DType dtype) {
  return with_element_type(dtype, [&]<class T>(T /*zero*/) {
    const auto value = identity_of<std::conditional_t<kIsNarrowFloat<T>, float, T>>(kind);
    return Scalar::load(kIsNarrowFloat<T> ? DType::kF32 : dtype, &value).cast(dtype);
  });
}

}  // namespace lowbeam
