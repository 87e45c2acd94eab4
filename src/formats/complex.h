// lowbeam holds complex numbers as reals, with a last axis for their two parts.
#pragma once

#include "base/checked.h"
#include "base/tensor.h"

namespace lowbeam::formats {

/// The view of `parts`, a flat run of reals, that has this shape, these strides and this offset in complex numbers.
inline Tensor complex_view(const Tensor& parts, Extents shape, Extents strides, int64_t offset = 0) {
  for (int64_t& stride : strides) stride = checked_mul(stride, 2);
  shape.push_back(2);
  strides.push_back(1);
  return parts.view(shape, strides, checked_mul(offset, 2));
}

/// All the whole elements in `bytes`.
inline Tensor flat_tensor(DType dtype, const Bytes& bytes) { return {dtype, {bytes.size() / size_of(dtype)}, bytes}; }

}  // namespace lowbeam::formats
