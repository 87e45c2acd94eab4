#pragma once

#include <optional>

#include "backends/cpu/kernels/quantized_gemm.h"
#include "backends/cpu/steps/lowering.h"

namespace lowbeam::cpu {

/// The left operand of a matmul, as one matrix with dense rows for each matrix of the right operand.
class LeftOperand {
 public:
  /// Adds a step that copies the operand, unless it can be read in place.
  LeftOperand(Lowering& lowering, const plan::Task& task);

  /// The operand's floats, or its 8-bit integers if it is already quantized.
  const Matrices& elements() const { return elements_; }
  bool is_quantized() const { return is_quantized_; }
  /// The height of the register tile that multiplies it.
  int64_t tile_rows(const Kernels& kernels) const;

  /// For a quantized operand: packs the rows of all matrices for the integer tile, in parallel.
  IntegerRows prepare(const Frame& frame, Scratch::Scope& scope) const;

 private:
  bool is_quantized_;
  /// As in `IntegerRows`.
  int64_t block_ = 0;
  Matrices elements_;
  /// For 8-bit elements, a column with each row's zero point.
  std::optional<Matrices> zeros_;
};

}  // namespace lowbeam::cpu
