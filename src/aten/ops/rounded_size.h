#pragma once

#include "aten/item.h"

namespace lowbeam::aten {

/// A Python float, a float64 of rank 0, as an int: by `kFloor`, `kCeil`, `kTrunc` or `kRound`. It is an expression of
/// the sizes where that is exact, and else a size that each call works out.
Expr rounded_size(Array real, UnaryKind rounding);

}  // namespace lowbeam::aten
