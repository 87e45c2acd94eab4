#pragma once

#include "ir/array.h"

namespace lowbeam::ir {

/// The kernel of Keys's cubic convolution. `slope` is its slope at a distance of 1, usually called `a`.
inline Array cubic_weight(Array distance, double slope) {
  const Array x = abs(distance);
  const Array near = ((slope + 2) * x - (slope + 3)) * x * x + 1;
  return where(x < 1, near, where(x < 2, (((x - 5) * x + 8) * x - 4) * slope, 0));
}

/// The slope that PyTorch uses, except when antialiasing.
inline constexpr double kCubicSlope = -0.75;

}  // namespace lowbeam::ir
