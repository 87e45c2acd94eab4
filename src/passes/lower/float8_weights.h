// Rules that let an engine read float8 weights as they are stored, in place of a widened copy of them.
#pragma once

#include "passes/rewrite.h"

namespace lowbeam::passes {

/// matmul(x, cast(w) * scale) -> matmul(x, w) * scale, where no column of `w` has more than one scale.
Value multiply_by_float8(Rewriter& b, Value node);

/// gather(cast(table)) -> cast(gather(table))
Value look_up_float8(Rewriter& b, Value node);

}  // namespace lowbeam::passes
