// Formulas for elementwise operations that some targets lack.
#pragma once

#include "ir/array.h"
#include "passes/rewrite.h"

namespace lowbeam::writers {

/// Rewrites a `NotEqual`, an integer power or remainder, or a unary operation on floats that some target lacks.
ir::Value spell_out_elementwise(passes::Rewriter& b, ir::Value node);

/// ONNX Runtime and IREE do not always propagate a NaN through the minimum or maximum of many elements.
ir::Value keep_nan_in_extrema(passes::Rewriter& b, ir::Value node);

/// XLA and IREE compute bfloat16 arithmetic in float32, and round the result only where a cast says so.
ir::Value round_bfloat16(passes::Rewriter& b, ir::Value node);

/// Clamps what is cast to float8_e4m3fn, where a target would give NaN for a number that is too large.
ir::Value saturate_float8(passes::Rewriter& b, ir::Value node);

}  // namespace lowbeam::writers
