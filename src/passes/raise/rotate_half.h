#pragma once

#include "passes/rewrite.h"

namespace lowbeam::passes {

/// concat(-b, a) -> rotate_half(concat(a, b)), for rotary embeddings in either the half-split or the interleaved form.
Value raise_rotate_half(Rewriter& b, Value node);

}  // namespace lowbeam::passes
