// Recovers the quantized integers that a float value was computed from.
#pragma once

#include "passes/rewrite.h"

namespace lowbeam::passes {

/// Whether any value in the graph is int8 or uint8. If none is, the rest of this file does not apply.
bool has_bytes(const ir::Graph& graph);

/// Returns a `Dequantize` of int8 or uint8 that equals `value`, or null. It looks through views and gathers by applying
/// them to the integers, and through a ReLU or a max pool by requantizing the result, which is lossless.
Value as_dequantized(ir::Builder& b, Value value);

/// The same `Dequantize`, with a float32 result.
Value in_float32(ir::Builder& b, Value dequantized);

/// The same values from int8 or from uint8, with the integers and the zero point moved by 128. If the integers come
/// from a `Quantize`, it produces the new ones directly. A `Dequantize` without an integer zero point stays as it is.
Value with_integers_of(ir::Builder& b, Value dequantized, DType dtype);

/// Whether the zero point has the dtype of the quantized values, so that subtracting it gives an integer.
inline bool has_integer_zero_point(Value dequantized) {
  return dequantized.input(2).dtype() == dequantized.input(0).dtype();
}

/// gather(dequantize(table)) -> dequantize(gather(table)): only the rows that are read get dequantized.
ir::Graph look_up_integers(const ir::Graph& graph);

}  // namespace lowbeam::passes
