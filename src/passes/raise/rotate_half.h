#pragma once

#include "passes/rewrite.h"

namespace lowbeam::passes {

/// concat(-b, a) -> quarter_turn(concat(a, b)), as rotary embeddings have it for halves or for neighbours.
Value raise_quarter_turn(Rewriter& b, Value node);

}  // namespace lowbeam::passes
