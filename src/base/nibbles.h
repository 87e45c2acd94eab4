// Integers of four bits. A tensor holds each in a byte; files hold two in one, the first in the low half.
#pragma once

#include "base/tensor.h"

namespace lowbeam {

/// For int8 or uint8.
constexpr int lowest_nibble(DType dtype) { return dtype == DType::kI8 ? -8 : 0; }

constexpr bool fits_nibbles(DType dtype, int64_t min, int64_t max) {
  return is_byte(dtype) && min >= lowest_nibble(dtype) && max < lowest_nibble(dtype) + 16;
}

bool fits_nibbles(const Tensor& tensor);

/// A uint8 vector, from a tensor that fits.
Tensor packed_nibbles(const Tensor& tensor);

/// Throws if the sizes do not agree.
Tensor unpacked_nibbles(const Tensor& packed, DType dtype, const Extents& shape);

}  // namespace lowbeam
