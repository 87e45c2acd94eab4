#pragma once

#include "writers/mlir/linalg/function.h"

namespace lowbeam::mlir::linalg {

/// Emits a `Reduce` node whose operand is `x`.
TensorValue reduce(Function& f, ir::Value node, TensorValue x);

/// Emits a sum or product, in closed form, for a `Reduce` node whose operand only repeats this one element.
///
/// When IREE 3.12 vectorizes a reduction of one repeated scalar, it accumulates once for each vector rather than for
/// each lane. With AVX-512 six ones then add up to 1, so the median of six integers would miscount them.
TensorValue reduce_repeated(Function& f, ir::Value node, const TensorValue& element);

}  // namespace lowbeam::mlir::linalg
