// 4-bit integers. A tensor holds one per byte. Files pack two per byte, with the first in the low half.
#pragma once

#include <map>
#include <string>

#include "base/tensor.h"

namespace lowbeam {

/// The minimum of a 4-bit integer that is stored as int8 or uint8.
constexpr int lowest_nibble(DType dtype) { return dtype == DType::kI8 ? -8 : 0; }

constexpr bool fits_nibbles(DType dtype, int64_t min, int64_t max) {
  return is_byte(dtype) && min >= lowest_nibble(dtype) && max < lowest_nibble(dtype) + 16;
}

bool fits_nibbles(const Tensor& tensor);

/// Packs a tensor into a uint8 vector. The tensor must satisfy `fits_nibbles`.
Tensor packed_nibbles(const Tensor& tensor);

/// The same for uint8 of 5 bits: their nibbles, and then their top bits, eight to a byte with the first lowest.
Tensor packed_five_bits(const Tensor& tensor);
Tensor unpacked_five_bits(const Tensor& packed, const Extents& shape);

/// Throws if the sizes do not agree.
Tensor unpacked_nibbles(const Tensor& packed, DType dtype, const Extents& shape);

/// A tensor of 4 or 5 bits, as `packed_nibbles` or `packed_five_bits` stores it. Unpacked, it takes a byte for each.
struct NarrowTensor {
  Tensor packed;
  int bits = 4;
  DType dtype = DType::kU8;
  Extents shape;

  /// It also releases the pages of a mapped file.
  Tensor unpacked() const;
};

using NarrowWeights = std::map<std::string, NarrowTensor, std::less<>>;

}  // namespace lowbeam
