// Engines convolve images whose channels are their last axis.
#pragma once

#include "passes/rewrite.h"

namespace lowbeam::passes {

/// A convolution as a product on channels-last images, between two permutes. It leaves alone any that does
/// not compute in float32. If `is_rounded`, the product has its operands' dtype, and the bias is added afterwards.
Rule convolve_channels_last(bool is_rounded);

/// Moves the permute that follows such a product past this node. In the end it meets the one before the next product,
/// and the two cancel, so a network changes layout only at its ends.
ir::Value stay_channels_last(Rewriter& b, ir::Value node);

}  // namespace lowbeam::passes
