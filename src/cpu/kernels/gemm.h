// The matrix product, a block of the result at a time. It always accumulates in float32.
#pragma once

#include "cpu/kernels/kernels.h"
#include "cpu/kernels/scratch.h"

namespace lowbeam::cpu {

/// A right-hand matrix in the order that the tile reads it: panel after panel, the last filled up with zeros.
struct Panels {
  void* data = nullptr;
  DType dtype = DType::kF32;
  int64_t depth = 0;
  int64_t width = 0;

  /// The panel that starts at this column.
  Matrix panel(int64_t column) const {
    return {static_cast<std::byte*>(data) + column * depth * size_of(dtype), dtype, width, 1};
  }
  Panels from(int64_t column) const { return {panel(column).data, dtype, depth, width}; }
  /// Where a stack goes on after so many matrices of this many columns.
  Panels after(int64_t matrices, int64_t columns) const { return from(matrices * round_up(columns, width)); }
  int64_t size_in_bytes(int64_t columns) const { return round_up(columns, width) * depth * size_of(dtype); }
};

void pack(const Kernels& kernels, const Matrix& from, const Panels& to, int64_t columns);
void unpack(const Kernels& kernels, const Panels& from, const Matrix& to, int64_t columns);

/// How a product is cut into blocks that one thread computes whole.
struct Blocking {
  int64_t rows;
  int64_t columns;

  /// With `parts` blocks at least, if the product is large enough to share between so many.
  static Blocking of(const Kernels& kernels, int64_t rows, int64_t columns, int64_t depth, int64_t parts);
};

/// c = a * b. `a` and `c` are float32 with dense rows, and the rows of `c` have room for whole panels.
void multiply(const Kernels& kernels, const Matrix& a, const Panels& b, const Matrix& c, int64_t rows, int64_t columns);

/// The same for a `b` of any strides, which is packed on the way.
void multiply(const Kernels& kernels, const Matrix& a, const Matrix& b, const Matrix& c, int64_t rows, int64_t columns,
              int64_t depth, Scratch& scratch);

}  // namespace lowbeam::cpu
