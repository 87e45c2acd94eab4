// The definitions of the sliding-window composites. Each returns its result in the compute type.
#pragma once

#include "ir/array.h"

namespace lowbeam::ir {

// Each gives its result in the compute type.
Array convolve(const Convolution& op, const Arrays& operands);
Array multiply_patches(const PatchMatMul& op, Array x, Array weight);
Array pool(const Pool& op, Array x);

}  // namespace lowbeam::ir
