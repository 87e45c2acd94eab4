// What the targets that multiply integers have in common.
#pragma once

#include <string_view>

#include "base/function_ref.h"
#include "ir/array.h"

namespace lowbeam::passes {

/// How a target runs one product, convolution or attention.
struct Layer {
  ir::Origin origin;
  /// "int8", "int8-weights", "int4-weights" or "float".
  std::string_view arithmetic;
  /// Why it does not multiply integers; empty if it does.
  std::string_view reason;
};

/// The two factors of a product or a convolution, each as a `Dequantize` of bytes if it can be one, and else null.
struct QuantizedOperands {
  ir::Value left;
  ir::Value right;

  static QuantizedOperands of(ir::Builder& b, ir::Value matmul);

  /// Empty if the product can be a sum of products of integers that fits in int32, and is scaled afterwards.
  /// Else a clause for users, such as "its input is float".
  std::string_view obstacle(ir::Value matmul) const;
};

/// The product of other factors, which are float32, with its bias but not yet rounded. `finish` comes before the bias.
ir::Value rebuild_matmul(ir::Builder& b, ir::Value matmul, ir::Value left, ir::Value right,
                         FunctionRef<ir::Array(ir::Array)> finish);

}  // namespace lowbeam::passes
