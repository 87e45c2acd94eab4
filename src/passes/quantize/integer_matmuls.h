// Helpers shared by the targets that have integer matmuls.
#pragma once

#include <string_view>

#include "base/function_ref.h"
#include "ir/array.h"

namespace lowbeam::passes {

/// Reports how a target runs one matmul, convolution or attention.
struct Layer {
  ir::Origin origin;
  /// "int8", "int4", "int8-weights", "int4-weights" or "float".
  std::string_view arithmetic;
  /// Why the layer does not use an integer matmul; empty if it does.
  std::string_view reason;
};

/// The operands of a matmul or a convolution. Each is a `Dequantize` of int8 or uint8, or null if it has no such form.
struct QuantizedOperands {
  ir::Value left;
  ir::Value right;

  static QuantizedOperands of(ir::Builder& b, ir::Value matmul);

  /// Empty if the matmul can multiply integers, accumulate in int32 and apply the scales afterwards. Otherwise it gives
  /// the reason as a clause for users, such as "its input is float".
  std::string_view obstacle(ir::Value matmul) const;
};

/// Rebuilds `matmul` on new float32 operands, applies `finish` to the result, and adds the bias. The result is float32.
ir::Value rebuild_matmul(ir::Builder& b, ir::Value matmul, ir::Value left, ir::Value right,
                         FunctionRef<ir::Array(ir::Array)> finish);

}  // namespace lowbeam::passes
