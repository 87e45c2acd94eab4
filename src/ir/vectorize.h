// `vmap` on the IR. A function of one element is built on a symbolic index, and then computed for all indices at once:
//
//   const Array i = symbolic_index(b);
//   vectorize(f(gather(xs, {i})), i, xs.size(0))
#pragma once

#include "ir/array.h"

namespace lowbeam::ir {

/// A new int64 of rank 0 that has no value. No finished graph may depend on it.
Array symbolic_index(Builder& b);

/// What `value` would be for each `index` below `count`, stacked along a new first axis. Throws if a loop or a size
/// depends on the index.
Array vectorize(Array value, Array index, Expr count);

}  // namespace lowbeam::ir
