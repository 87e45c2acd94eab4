// Quantization that is written as float arithmetic passes a NaN on, and integers cannot hold one. So a mask goes beside
// the integers, and says where the NaNs are.
#pragma once

#include "ir/array.h"

namespace lowbeam::passes {

/// NaN where the mask is true, and elsewhere `values`.
inline ir::Array with_nans(ir::Array mask, ir::Array values) { return where(mask, ir::kNan, values); }

/// Moves each `with_nans(mask, dequantize(...))` down the graph, past matmuls, convolutions and what lies between them,
/// as far as the mask follows from the masks before it. Those operations then find the integers, and the mask shrinks
/// to one element for each row or pixel. It relies on the weights that are finite now to stay so.
ir::Graph defer_nans(const ir::Graph& graph, const ir::Weights& weights);

/// Whether a tensor holds a NaN.
bool has_nan(const Tensor& tensor);

}  // namespace lowbeam::passes
