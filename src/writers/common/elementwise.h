// Formulas for elementwise operations that some targets lack.
#pragma once

#include "ir/array.h"
#include "passes/rewrite.h"

namespace lowbeam::writers {

/// The kind in terms of more common ones, on float32 or float64. Null for a kind that every target has.
ir::Value spell_out(UnaryKind kind, ir::Array x);

/// An integer power, by squaring and multiplying once for each bit of the exponent.
ir::Array integer_power(ir::Array base, ir::Array exponent);

/// Rewrites a `NotEqual`, an integer power or remainder, or a unary operation that `spell_out` knows.
ir::Value spell_out_elementwise(passes::Rewriter& b, ir::Value node);

/// ONNX Runtime and IREE do not always propagate a NaN through the minimum or maximum of many elements.
ir::Value keep_nan_in_extrema(passes::Rewriter& b, ir::Value node);

/// XLA and IREE compute bfloat16 arithmetic in float32, and round the result only where a cast says so.
ir::Value round_bfloat16(passes::Rewriter& b, ir::Value node);

/// Clamps what is cast to float8_e4m3fn, where a target would give NaN for a number that is too large.
ir::Value saturate_float8(passes::Rewriter& b, ir::Value node);

}  // namespace lowbeam::writers
