#pragma once

#include <concepts>
#include <cstdint>
#include <string>

#include "base/dtype.h"
#include "base/elementwise.h"

namespace lowbeam {

/// One element of any dtype. Two are equal when their bits are, so NaN equals itself and 0 differs from -0.
class Scalar {
 public:
  Scalar() = default;

  /// Rounds or wraps `value` to `dtype`, as a cast does.
  Scalar(DType dtype, double value) : Scalar(load(DType::kF64, &value).cast(dtype)) {}
  Scalar(DType dtype, std::integral auto value) {
    const auto wide = static_cast<int64_t>(value);
    *this = load(DType::kI64, &wide).cast(dtype);
  }

  static Scalar load(DType dtype, const void* element);
  /// The lowest finite value of a float type.
  static Scalar lowest(DType dtype);

  DType dtype() const { return dtype_; }
  const void* data() const { return &bits_; }
  Scalar cast(DType dtype) const;
  double to_double() const;
  int64_t to_integer() const;

  /// The shortest text that reads back as the same value.
  std::string str() const;

  bool operator==(const Scalar&) const = default;

 private:
  DType dtype_ = DType::kF32;
  uint64_t bits_ = 0;
};

/// The identity element of a reduction.
Scalar identity_element(ReduceKind kind, DType dtype);

}  // namespace lowbeam
