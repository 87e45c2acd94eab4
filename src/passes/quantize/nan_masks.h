// Fake quantization, written as float arithmetic, propagates NaN, but integers cannot hold a NaN. So the integers are
// accompanied by a mask that marks where the NaNs are.
#pragma once

#include "ir/array.h"

namespace lowbeam::passes {

/// NaN where the mask is true, and elsewhere `values`.
inline ir::Array with_nans(ir::Array mask, ir::Array values) { return where(mask, ir::kNan, values); }

/// Sinks each `with_nans(mask, dequantize(...))` past matmuls, convolutions and the operations between them, for as
/// long as a result's mask can be derived from its operands' masks. Those operations then see the integers directly,
/// and the mask shrinks to one element per row or pixel. It assumes that weights that are finite now stay finite.
ir::Graph defer_nans(const ir::Graph& graph, const ir::Weights& weights);

/// Whether a tensor holds a NaN.
bool has_nan(const Tensor& tensor);
/// Whether a tensor holds neither an infinity nor a NaN.
bool is_finite(const Tensor& tensor);

}  // namespace lowbeam::passes
