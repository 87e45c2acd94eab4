// Converts convolutions to the channels-last (NHWC) layout that the engines use.
#pragma once

#include "passes/rewrite.h"

namespace lowbeam::passes {

/// Rewrites a convolution as a matmul on channels-last images, between two permutes. Convolutions that do not compute
/// in float32 are left alone. If `is_rounded`, the matmul's result has its operands' dtype instead of float32, and the
/// bias is added after that rounding.
Rule convolve_channels_last(bool is_rounded);

/// Sinks the permute that follows such a matmul below this node. It eventually meets the permute before the next matmul
/// and the two cancel, so a network changes layout only at its inputs and outputs.
ir::Value stay_channels_last(Rewriter& b, ir::Value node);

}  // namespace lowbeam::passes
