#pragma once

#include <limits>

#include "backends/cpu/steps/fused_program.h"
#include "backends/cpu/steps/quantized_operand.h"

namespace lowbeam::cpu {

/// A task's product but for its left factor: the right-hand matrices, and the epilogue. The matrices are packed
/// beforehand if they are a weight, and else on the way.
class FusedMatMul {
 public:
  /// Some columns of one of the right-hand matrices.
  struct Columns {
    int64_t matrix;
    int64_t first;
  };

  FusedMatMul(Lowering& lowering, const plan::Task& task);

  /// Of one matrix.
  int64_t columns(const Frame& frame) const { return frame[columns_]; }
  bool is_quantized() const { return quantized_.has_value(); }
  /// Otherwise each block of rows packs its columns again.
  bool is_packed() const { return quantized_ || packed_buffer_; }
  /// Whether so many rows get through the right-hand matrices quickest in a few wide blocks.
  bool wants_wide_blocks(const Frame& frame, int64_t rows) const;
  const FusedProgram& epilogue() const { return epilogue_; }

  /// Where these columns lie packed, for fetching them ahead of time; null if they are not packed, or past the end.
  const void* address_of(const Frame& frame, Columns columns) const;

  /// Computes and stores a block of the result, from the rows at `left`. `next` is an `address_of`. The method
  /// goes by `all_rows`, those of the whole matmul, so that the answer does not depend on how threads share them.
  void compute(const Frame& frame, Scratch& scratch, const Matrix& left, Columns right, const Block& block,
               const void* next, int64_t all_rows = std::numeric_limits<int64_t>::max()) const;
  /// The same for a product of two quantized factors.
  void compute(const Frame& frame, Scratch& scratch, const IntegerRows& left, Columns right, const Block& block) const;

 private:
  Panels panels(const Frame& frame, Columns columns) const;

  DType dtype_;
  Size depth_;
  Size columns_;
  std::optional<int> packed_buffer_;
  Matrices unpacked_;
  std::optional<QuantizedOperand> quantized_;
  FusedProgram epilogue_;
};

/// Where an operand lies as float32 with dense rows. If it does not yet, adds a step that copies it.
plan::View with_float_rows(Lowering& lowering, const plan::Task& task, ir::Value operand);

/// A dense copy, made by a step that this adds.
plan::View staged(Lowering& lowering, ir::Value operand, const plan::View& view, DType dtype);

}  // namespace lowbeam::cpu
