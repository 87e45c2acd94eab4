// Finding the integers behind a float value.
#pragma once

#include "passes/rewrite.h"

namespace lowbeam::passes {

/// Whether any value is int8 or uint8. If not, nothing here applies.
bool has_bytes(const ir::Graph& graph);

/// A `Dequantize` of int8 or uint8 that is equal to the value, or null. It looks through views and lookups, which are
/// then done on the integers, and through a ReLU or a max pool, whose results are quantized again without loss.
Value as_dequantized(ir::Builder& b, Value value);

/// The same `Dequantize`, with a float32 result.
Value in_float32(ir::Builder& b, Value dequantized);

/// Whether the zero is a number of the integers' own kind, so that subtracting it gives an integer.
inline bool has_integer_zero_point(Value dequantized) {
  return dequantized.input(2).dtype() == dequantized.input(0).dtype();
}

/// gather(dequantize(table)) -> dequantize(gather(table)): only the rows that are read get widened.
ir::Graph look_up_integers(const ir::Graph& graph);

}  // namespace lowbeam::passes
