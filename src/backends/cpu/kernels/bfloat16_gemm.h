// Matrix multiplication on a `BFloat16Unit`. Weights keep the layout of the float kernels, which serves few rows best,
// and are folded into the unit's layout a slab at a time.
#pragma once

#include "backends/cpu/kernels/gemm.h"

namespace lowbeam::cpu {

/// With fewer rows a matmul waits for memory, and most of a tile would be padding.
inline constexpr int64_t kMinBFloat16Rows = 16;

/// Both operands of a matmul, in the layout of `Kernels::bfloat16`.
class FoldedOperands {
 public:
  /// Makes room for operands of up to these sizes.
  FoldedOperands(const Kernels& kernels, Scratch::Scope& scope, int64_t rows, int64_t columns, int64_t depth);

  /// `b` is bfloat16. Of panels, the rows from `start` are taken.
  void load_right(const Matrix& b, int64_t columns, int64_t depth);
  void load_right(const Panels& b, int64_t start, int64_t columns, int64_t depth);

  /// Rounds `depth` elements of each row to bfloat16, from `start` on.
  void load_left(const LeftRows& a, int64_t run_length, int64_t rows, int64_t start, int64_t depth);

  /// c += left * the part of the right operand from this row and column. Both are multiples of the panel width. `c` has
  /// room for whole panels.
  void multiply(int64_t first_row, int64_t first_column, int64_t columns, const Matrix& c,
                const Lookahead& ahead = {}) const;

 private:
  void fold_panel(const Matrix& panel, int64_t column, int64_t depth);

  const Kernels& kernels_;
  const BFloat16Unit& unit_;
  /// The distance between rows of the left operand, and the room for the depth of the right one.
  int64_t stride_;
  uint16_t* left_;
  uint16_t* right_;
  uint16_t* unfolded_;
  float* last_tile_;
  int64_t rows_ = 0;
  int64_t depth_ = 0;
};

/// Computes a * b, where `a` holds only values that bfloat16 can, and `b` is bfloat16.
void multiply_bfloat16(const Kernels& kernels, Scratch& scratch, const LeftRows& a, const Panels& b, int64_t rows,
                       int64_t columns, const Lookahead& next, const Epilogue& epilogue);
void multiply_bfloat16(const Kernels& kernels, Scratch& scratch, const LeftRows& a, const Matrix& b, int64_t rows,
                       int64_t columns, int64_t depth, const Epilogue& epilogue);

}  // namespace lowbeam::cpu
