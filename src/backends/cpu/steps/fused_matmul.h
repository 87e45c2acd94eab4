#pragma once

#include "backends/cpu/steps/fused_program.h"
#include "backends/cpu/steps/quantized_operand.h"

namespace lowbeam::cpu {

/// A task's matmul, bound to its right operand and its epilogue. The caller supplies the left operand a block at a
/// time. The right operand is packed ahead of time if it is a weight, and on the fly otherwise.
class FusedMatMul {
 public:
  /// Selects one matrix of the right operand, and the first column of a block in it.
  struct Columns {
    int64_t matrix;
    int64_t first;
  };

  FusedMatMul(Lowering& lowering, const plan::Task& task);

  /// The number of columns in one matrix.
  int64_t columns(const Frame& frame) const { return frame[columns_]; }
  bool is_quantized() const { return quantized_.has_value(); }
  /// If the right operand is not packed, each block of rows packs its columns again.
  bool is_packed() const { return quantized_ || packed_buffer_; }
  /// Whether a matmul with this many rows is fastest in a few wide blocks.
  bool wants_wide_blocks(const Frame& frame, int64_t rows) const;
  const FusedProgram& epilogue() const { return epilogue_; }

  /// What to prefetch for these columns. It is empty if they are not packed, or lie past the end.
  Lookahead first_slab(const Frame& frame, Columns columns) const;

  /// Computes and stores a block of the result from the rows at `left`. It prefetches `next`.
  /// `all_rows` is the row count of the whole matmul. It selects the kernel, so that results do not depend on how the
  /// rows are divided among threads.
  void compute(const Frame& frame, Scratch& scratch, const Matrix& left, Columns right, const Block& block,
               const Lookahead& next, int64_t all_rows) const;
  /// The same for rows in any form. The right operand must not be quantized.
  void compute(const Frame& frame, Scratch& scratch, const LeftRows& left, Columns right, const Block& block,
               const Lookahead& next, int64_t all_rows) const;
  /// The same when both operands are quantized.
  void compute(const Frame& frame, Scratch& scratch, const IntegerRows& left, Columns right, const Block& block) const;

 private:
  /// Calls `multiply(epilogue, scope)`, unless the block is empty.
  void with_epilogue(const Frame& frame, Scratch& scratch, const Block& block, const auto& multiply) const;
  Panels panels(const Frame& frame, Columns columns) const;
  Matrix unpacked(const Frame& frame, Columns columns) const;

  DType dtype_;
  bool uses_bfloat16_unit_;
  /// Kernels sum in different orders, so any number of rows then gets the kernel for a single one.
  bool is_batch_invariant_;
  Size depth_;
  Size columns_;
  std::optional<int> packed_buffer_;
  Matrices unpacked_;
  std::optional<QuantizedOperand> quantized_;
  FusedProgram epilogue_;
};

/// A view of the operand as float32 with dense rows. Adds a step that copies it, unless it already has that form.
plan::View with_float_rows(Lowering& lowering, const plan::Task& task, ir::Value operand);

/// Adds a step that makes a dense copy, and returns the copy's view.
plan::View staged(Lowering& lowering, ir::Value operand, const plan::View& view, DType dtype);

}  // namespace lowbeam::cpu
