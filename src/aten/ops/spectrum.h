#pragma once

#include "aten/item.h"

namespace lowbeam::aten {

/// The first `count` frequencies of the unnormalized discrete Fourier transform along the last axis. It is built from
/// small matmuls, so any target can run it, and it takes O(n log n) time at any length, static or dynamic.
Complex spectrum(const Complex& z, Expr count, bool is_inverse);

}  // namespace lowbeam::aten
