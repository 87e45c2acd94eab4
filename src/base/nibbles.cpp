#include "base/nibbles.h"

#include <algorithm>
#include <cstring>

#include "base/checked.h"
#include "base/error.h"
#include "base/text.h"

namespace lowbeam {

bool fits_nibbles(const Tensor& tensor) {
  if (!is_byte(tensor.dtype())) return false;
  const Tensor dense = tensor.dense();
  const auto lowest = static_cast<uint8_t>(lowest_nibble(tensor.dtype()));
  uint8_t bits = 0;
  for (const uint8_t byte : std::span(dense.data<uint8_t>(), dense.count()))
    bits |= static_cast<uint8_t>(byte - lowest);
  return bits < 16;
}

Tensor packed_nibbles(const Tensor& tensor) {
  const Tensor dense = tensor.dense();
  const int64_t count = dense.count();
  Tensor packed = Tensor::uninitialized(DType::kU8, {ceil_quotient(count, 2)});
  const auto* from = dense.data<uint8_t>();
  auto* to = packed.data<uint8_t>();
  for (int64_t i = 0; i < count / 2; ++i) to[i] = static_cast<uint8_t>((from[2 * i] & 15) | from[2 * i + 1] << 4);
  if (count % 2 != 0) to[count / 2] = from[count - 1] & 15;
  return packed;
}

Tensor unpacked_nibbles(const Tensor& packed, DType dtype, const Extents& shape) {
  const int64_t count = element_count(shape);
  if (!is_byte(dtype) || packed.dtype() != DType::kU8 || packed.shape() != Extents{ceil_quotient(count, 2)}) {
    fail("{} cannot hold the nibbles of {}{}", packed.type_str(), name_of(dtype), bracketed(shape));
  }
  Tensor tensor = Tensor::uninitialized(dtype, shape);
  const auto widened = [sign = -lowest_nibble(dtype)](int nibble) {
    return static_cast<uint8_t>((nibble ^ sign) - sign);
  };
  const auto* from = packed.data<uint8_t>();
  auto* to = tensor.data<uint8_t>();
  for (int64_t i = 0; i < count / 2; ++i) {
    to[2 * i] = widened(from[i] & 15);
    to[2 * i + 1] = widened(from[i] >> 4);
  }
  if (count % 2 != 0) to[count - 1] = widened(from[count / 2] & 15);
  return tensor;
}

Tensor packed_five_bits(const Tensor& tensor) {
  const Tensor dense = tensor.dense();
  const int64_t count = dense.count();
  const Tensor nibbles = packed_nibbles(dense);
  Tensor packed = Tensor::filled({DType::kU8, 0}, {nibbles.count() + ceil_quotient(count, 8)}).copy();
  uint8_t* tops = std::copy_n(nibbles.data<uint8_t>(), nibbles.count(), packed.data<uint8_t>());
  const auto* from = dense.data<uint8_t>();
  for (int64_t i = 0; i < count; ++i) tops[i >> 3] |= static_cast<uint8_t>((from[i] >> 4 & 1) << (i & 7));
  return packed;
}

Tensor unpacked_five_bits(const Tensor& packed, const Extents& shape) {
  const int64_t count = element_count(shape);
  const int64_t nibbles = ceil_quotient(count, 2);
  if (packed.shape() != Extents{nibbles + ceil_quotient(count, 8)}) {
    fail("{} cannot hold five bits for each of {}", packed.type_str(), bracketed(shape));
  }
  Tensor tensor = unpacked_nibbles(packed.sliced(0, 0, nibbles), DType::kU8, shape);
  const uint8_t* tops = packed.data<uint8_t>() + nibbles;
  auto* to = tensor.data<uint8_t>();
  int64_t i = 0;
  for (uint64_t eight = 0; i + 8 <= count; i += 8) {
    const uint64_t own_bit = tops[i >> 3] * 0x0101010101010101U & 0x8040201008040201U;
    std::memcpy(&eight, to + i, 8);
    eight |= (own_bit + 0x7F7F7F7F7F7F7F7FU) >> 3 & 0x1010101010101010U;
    std::memcpy(to + i, &eight, 8);
  }
  for (; i < count; ++i) to[i] |= static_cast<uint8_t>((tops[i >> 3] >> (i & 7) & 1) << 4);
  return tensor;
}

Tensor NarrowTensor::unpacked() const {
  Tensor tensor = bits == 5 ? unpacked_five_bits(packed, shape) : unpacked_nibbles(packed, dtype, shape);
  packed.bytes().give_back_pages();
  return tensor;
}

}  // namespace lowbeam
