#pragma once

#include "writers/mlir/linalg/function.h"

namespace lowbeam::mlir::linalg {

/// Whether Linalg has a named operation for this convolution.
bool has_named_convolution(ir::Value node);

/// Pads `x`, and applies that operation. The node has no bias.
TensorValue convolve(Function& f, ir::Value node, TensorValue x, const TensorValue& weight);

}  // namespace lowbeam::mlir::linalg
