// The engine convolves pictures whose channels are their last axis.
#pragma once

#include "passes/rewrite.h"

namespace lowbeam::cpu {

/// A convolution as a product on channels-last pictures, between two permutes. Null if the engine has no kernel for it.
ir::Value convolve_channels_last(passes::Rewriter& b, ir::Value node);

/// Moves the permute that follows such a product past this node. In the end it meets the one before the next product,
/// and the two cancel, so a network changes layout only at its ends.
ir::Value stay_channels_last(passes::Rewriter& b, ir::Value node);

}  // namespace lowbeam::cpu
