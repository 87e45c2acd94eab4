#pragma once

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"

namespace lowbeam::cpu {

/// A strided view of a matrix. Strides count elements, and the numbers of rows and columns are passed separately.
struct Matrix {
  void* data = nullptr;
  DType dtype = DType::kF32;
  int64_t row_stride = 0;
  int64_t column_stride = 1;

  template <class T = void>
  T* at(int64_t row, int64_t column = 0) const {
    void* element = static_cast<std::byte*>(data) + (row * row_stride + column * column_stride) * size_of(dtype);
    return static_cast<T*>(element);
  }

  Matrix from(int64_t row, int64_t column) const { return {at(row, column), dtype, row_stride, column_stride}; }
  Matrix transposed() const { return {data, dtype, column_stride, row_stride}; }
};

}  // namespace lowbeam::cpu
