// Variances that are about as accurate as sums in float64 would make them, on targets that have only float32.
#pragma once

#include "ir/array.h"

namespace lowbeam::ir {

/// The sum of squared deviations, divided by their number less `correction`. The axes stay, with size 1.
Array variance(Array x, const Axes& axes, double correction);

/// Its square root, which is right also where the variance itself would overflow or vanish.
Array standard_deviation(Array x, const Axes& axes, double correction);

}  // namespace lowbeam::ir
