#pragma once

#include "cpu/fused_program.h"

namespace lowbeam::cpu {

/// The right-hand matrices of a task's product: packed beforehand if they are a weight, and else on the way.
class RightFactor {
 public:
  RightFactor(Lowering& lowering, const plan::Task& task);

  int64_t columns(const Frame& frame) const { return frame[columns_]; }

  /// Multiplies the block's rows, which start at `left`, by its columns of one matrix. The product is float32, and
  /// lives in `scope`.
  Matrix multiply(const Frame& frame, Scratch& scratch, Scratch::Scope& scope, const Matrix& left, int64_t matrix,
                  const Block& block) const;

 private:
  DType dtype_;
  Size depth_;
  Size columns_;
  std::optional<int> packed_buffer_;
  Matrices unpacked_;
};

/// Where an operand lies as float32 with dense rows. If it does not yet, adds a step that copies it.
plan::View with_float_rows(Lowering& lowering, const plan::Task& task, ir::Value operand);

/// A dense float32 copy, made by a step that this adds.
plan::View staged(Lowering& lowering, const plan::Task& task, ir::Value operand);

}  // namespace lowbeam::cpu
