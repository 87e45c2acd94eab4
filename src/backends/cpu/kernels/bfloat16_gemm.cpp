#include "backends/cpu/kernels/bfloat16_gemm.h"

#include <algorithm>

#include "backends/cpu/kernels/convert.h"

namespace lowbeam::cpu {
namespace {

/// `from` has rows of `width`, and `to` is [depth / kFold, to_width, kFold].
template <int kFold>
void fold(const uint16_t* __restrict from, int64_t width, uint16_t* __restrict to, int64_t to_width, int64_t columns,
          int64_t depth) {
  for (; depth >= kFold; depth -= kFold, from += kFold * width, to += kFold * to_width) {
    for (int64_t column = 0; column < columns; ++column) {
      for (int i = 0; i < kFold; ++i) to[column * kFold + i] = from[i * width + column];
    }
  }
  for (int64_t i = 0; i < depth * columns; ++i) to[i / depth * kFold + i % depth] = from[i % depth * width + i / depth];
}

/// `load(operands, start, length)` loads a slab of the right operand, and returns what to prefetch meanwhile.
void multiply_in_slabs(const Kernels& kernels, Scratch& scratch, const LeftRows& a, int64_t rows, int64_t columns,
                       int64_t depth, const auto& load, const Epilogue& epilogue) {
  /// A tile's rows of the left operand stay in L1 at this depth.
  constexpr int64_t kSlab = 512;
  constexpr int64_t kStripRows = 16;
  const int64_t width = round_up(columns, kernels.panel_width);
  Scratch::Scope scope(scratch);
  const Matrix sums{scope.zeros(rows * width), DType::kF32, width, 1};
  FoldedOperands operands(kernels, scope, rows, columns, std::min(depth, kSlab));
  for (int64_t start = 0; start < depth; start += kSlab) {
    const int64_t length = std::min(kSlab, depth - start);
    const Lookahead ahead = load(operands, start, length);
    operands.load_left(a, depth / a.runs, rows, start, length);
    operands.multiply(0, 0, columns, sums, ahead);
  }
  for (int64_t row = 0; row < rows; row += kStripRows)
    epilogue.take(row, std::min(kStripRows, rows - row), sums.from(row, 0));
}

}  // namespace

// A multiplication may start at any panel's row, and reads on to a multiple of the unit's depth. Hence the extra room.
FoldedOperands::FoldedOperands(const Kernels& kernels, Scratch::Scope& scope, int64_t rows, int64_t columns,
                               int64_t depth)
    : kernels_(kernels),
      unit_(kernels.bfloat16.value()),
      stride_(round_up(depth + unit_.depth_multiple, 32)),
      left_(scope.take<uint16_t>(round_up(rows, unit_.tile_rows) * stride_)),
      right_(scope.take<uint16_t>(round_up(columns, kernels.panel_width) * stride_)),
      unfolded_(scope.take<uint16_t>(kernels.panel_width * depth)),
      last_tile_(scope.zeros(unit_.tile_rows * unit_.tile_columns)) {}

void FoldedOperands::fold_panel(const Matrix& panel, int64_t column, int64_t depth) {
  const int64_t width = unit_.tile_columns;
  for (int64_t within = 0; within < kernels_.panel_width; within += width) {
    uint16_t* to = right_ + (column + within) * stride_;
    const int64_t padded = std::min(round_up(depth, unit_.fold) + unit_.depth_multiple, stride_);
    std::fill(to + depth / unit_.fold * unit_.fold * width, to + padded * width, 0);
    (unit_.fold == 2 ? fold<2> : fold<4>)(panel.at<uint16_t>(0, within), panel.row_stride, to, width, width, depth);
  }
}

void FoldedOperands::load_right(const Matrix& b, int64_t columns, int64_t depth) {
  const Panels panel{unfolded_, DType::kBF16, depth, kernels_.panel_width};
  for (int64_t column = 0; column < columns; column += panel.width) {
    pack(kernels_, b.from(0, column), panel, std::min(panel.width, columns - column));
    fold_panel(panel.panel(0), column, depth);
  }
}

void FoldedOperands::load_right(const Panels& b, int64_t start, int64_t columns, int64_t depth) {
  for (int64_t column = 0; column < columns; column += b.width)
    fold_panel(b.panel(column).from(start, 0), column, depth);
}

void FoldedOperands::load_left(const LeftRows& a, int64_t run_length, int64_t rows, int64_t start, int64_t depth) {
  rows_ = rows;
  depth_ = round_up(depth, unit_.depth_multiple);
  const ConvertKernel narrow = kernels_.convert_dense[DType::kF32][DType::kBF16];
  for (int64_t done = 0, count = 0; done < depth; done += count) {
    const int64_t run = (start + done) / run_length;
    const int64_t within = (start + done) % run_length;
    count = std::min(depth - done, run_length - within);
    for (int64_t row = 0; row < rows; ++row) {
      const float* from = a.table == nullptr ? a.data + row * a.stride : a.table[row * a.stride + run] + a.offset;
      narrow({const_cast<float*>(from + within)}, {left_ + row * stride_ + done, DType::kBF16}, 1, count);
    }
  }
  for (int64_t row = 0; row < round_up(rows, unit_.tile_rows); ++row) {
    std::fill(left_ + row * stride_ + (row < rows ? depth : 0), left_ + row * stride_ + depth_, 0);
  }
}

void FoldedOperands::multiply(int64_t first_row, int64_t first_column, int64_t columns, const Matrix& c,
                              const Lookahead& ahead) const {
  const int64_t width = unit_.tile_columns;
  const int64_t share = round_up(ceil_quotient(ahead.length, ceil_quotient(rows_, unit_.tile_rows)), 64);
  for (int64_t row = 0; row < rows_; row += unit_.tile_rows) {
    const int64_t height = std::min(unit_.tile_rows, rows_ - row);
    for (int64_t column = 0; column < columns; column += width) {
      const uintptr_t next = ahead.start + column / kernels_.panel_width * ahead.stride + row / unit_.tile_rows * share;
      for (int64_t offset = 0; column % kernels_.panel_width == 0 && offset < share; offset += 64) {
        __builtin_prefetch(reinterpret_cast<const void*>(next + offset), 0, 2);  // NOLINT(*-int-to-ptr)
      }
      const Matrix sums = height == unit_.tile_rows ? c.from(row, column) : Matrix{last_tile_, DType::kF32, width, 1};
      if (height < unit_.tile_rows) convert(kernels_, c.from(row, column), sums, height, width);
      unit_.multiply(left_ + row * stride_, stride_, right_ + (first_column + column) * stride_ + first_row * width,
                     depth_, sums.at<float>(0), sums.row_stride);
      if (height < unit_.tile_rows) convert(kernels_, sums, c.from(row, column), height, width);
    }
  }
}

void multiply_bfloat16(const Kernels& kernels, Scratch& scratch, const LeftRows& a, const Panels& b, int64_t rows,
                       int64_t columns, const Lookahead& next, const Epilogue& epilogue) {
  const auto load = [&](FoldedOperands& operands, int64_t start, int64_t length) -> Lookahead {
    operands.load_right(b, start, columns, length);
    if (start + length == b.depth) return next;
    return {reinterpret_cast<uintptr_t>(b.panel(0).at(start + length)), b.size_in_bytes(1), 2 * length * b.width};
  };
  multiply_in_slabs(kernels, scratch, a, rows, columns, b.depth, load, epilogue);
}

void multiply_bfloat16(const Kernels& kernels, Scratch& scratch, const LeftRows& a, const Matrix& b, int64_t rows,
                       int64_t columns, int64_t depth, const Epilogue& epilogue) {
  const auto load = [&](FoldedOperands& operands, int64_t start, int64_t length) {
    operands.load_right(b.from(start, 0), columns, length);
    return Lookahead();
  };
  multiply_in_slabs(kernels, scratch, a, rows, columns, depth, load, epilogue);
}

}  // namespace lowbeam::cpu
