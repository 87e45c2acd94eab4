#pragma once

#include <optional>

#include "backends/cpu/kernels/quantized_gemm.h"
#include "backends/cpu/steps/lowering.h"

namespace lowbeam::cpu {

/// The left factor of a matmul, as one matrix with dense rows for each matrix of the right factor.
class LeftOperand {
 public:
  /// It adds a step that copies the operand, unless it can be read where it lies.
  LeftOperand(Lowering& lowering, const plan::Task& task);

  /// Floats; or, for a factor that is quantized already, its bytes.
  const Matrices& elements() const { return elements_; }
  bool is_quantized() const { return is_quantized_; }

  /// For a quantized one: the rows of all matrices, as the integer tile reads them. The threads share the work.
  IntegerRows prepare(const Frame& frame, Scratch::Scope& scope) const;

 private:
  bool is_quantized_;
  Matrices elements_;
  /// For bytes, a column of their zero points.
  std::optional<Matrices> zeros_;
};

}  // namespace lowbeam::cpu
