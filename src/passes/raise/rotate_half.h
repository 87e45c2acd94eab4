#pragma once

#include "passes/rewrite.h"

namespace lowbeam::passes {

/// concat(-b, a) -> rotate_half(concat(a, b)), as rotary embeddings have it for halves or for neighbours.
Value raise_rotate_half(Rewriter& b, Value node);

}  // namespace lowbeam::passes
