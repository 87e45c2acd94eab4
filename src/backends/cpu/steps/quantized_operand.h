#pragma once

#include <optional>

#include "backends/cpu/kernels/quantized_gemm.h"
#include "backends/cpu/steps/lowering.h"

namespace lowbeam::cpu {

/// A right factor that is a `Dequantize`.
/// Of its integers, scale and zero, each is packed beforehand if it is a weight, and else on the way.
class QuantizedOperand {
 public:
  QuantizedOperand(Lowering& lowering, const plan::Task& task);

  /// Some columns of one of the matrices, from a multiple of the panels' width on.
  QuantizedPanels panels(const Frame& frame, Scratch::Scope& scope, int64_t matrix, int64_t first, int64_t count) const;

 private:
  struct Part {
    DType dtype;
    std::optional<int> packed_buffer;
    Matrices unpacked;
  };

  Layout layout_;
  Size depth_;
  Size groups_;
  Size columns_;
  Part integers_;
  std::array<Part, 2> parameters_;
};

}  // namespace lowbeam::cpu
