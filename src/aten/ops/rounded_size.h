#pragma once

#include "aten/item.h"

namespace lowbeam::aten {

/// Rounds a Python float (a float64 of rank 0) to an int, by `kFloor`, `kCeil`, `kTrunc` or `kRound`. The result is an
/// expression of existing sizes where that is exact, and otherwise a data-dependent size.
Expr rounded_size(Array real, UnaryKind rounding);

}  // namespace lowbeam::aten
