#pragma once

#include "aten/item.h"

namespace lowbeam::aten {

/// The first `count` frequencies of the discrete Fourier transform along the last axis, not yet scaled. It is made of
/// short matmuls, so any target can run it, and it takes n log n time at any length, static or not.
Complex spectrum(const Complex& z, Expr count, bool is_inverse);

}  // namespace lowbeam::aten
