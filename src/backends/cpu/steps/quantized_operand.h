#pragma once

#include <optional>

#include "backends/cpu/kernels/quantized_gemm.h"
#include "backends/cpu/steps/lowering.h"

namespace lowbeam::cpu {

/// How the integers of a matmul's quantized right operand are packed.
Layout layout_of_integers(ir::Value matmul);

/// A matmul's right operand that is a `Dequantize`. Its integers, scale and zero point are each packed ahead of time if
/// they are a weight, and on the fly otherwise.
class QuantizedOperand {
 public:
  QuantizedOperand(Lowering& lowering, const plan::Task& task);

  /// `count` columns of one of the matrices. `first` must be a multiple of the panel width.
  QuantizedPanels panels(const Frame& frame, Scratch::Scope& scope, int64_t matrix, int64_t first, int64_t count) const;

 private:
  struct Part {
    DType dtype;
    std::optional<int> packed_buffer;
    Matrices unpacked;
    std::optional<float> constant{};
  };

  Layout layout_;
  Size depth_;
  Size groups_;
  Size columns_;
  Part integers_;
  std::array<Part, 2> parameters_;
};

}  // namespace lowbeam::cpu
