// Variance in float32 that is about as accurate as summing in float64, which some targets lack.
#pragma once

#include "ir/array.h"

namespace lowbeam::ir {

/// The sum of squared deviations, divided by their count minus `correction`. The reduced axes are kept, with size 1.
Array variance(Array x, const Axes& axes, double correction);

/// The square root of `variance`. It is correct even where the variance itself would overflow or underflow.
Array standard_deviation(Array x, const Axes& axes, double correction);

}  // namespace lowbeam::ir
