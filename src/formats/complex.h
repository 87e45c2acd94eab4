// lowbeam holds complex numbers as reals, with a last axis for their two parts.
#pragma once

#include "base/checked.h"
#include "base/tensor.h"

namespace lowbeam::formats {

/// Views `parts`, a flat tensor of reals, as complex numbers. The shape, strides and offset count complex elements.
inline Tensor complex_view(const Tensor& parts, Extents shape, Extents strides, int64_t offset = 0) {
  for (int64_t& stride : strides) stride = checked_mul(stride, 2);
  shape.push_back(2);
  strides.push_back(1);
  return parts.view(shape, strides, checked_mul(offset, 2));
}

/// Views `bytes` as a vector, ignoring any partial element at the end.
inline Tensor flat_tensor(DType dtype, const Bytes& bytes) { return {dtype, {bytes.size() / size_of(dtype)}, bytes}; }

}  // namespace lowbeam::formats
