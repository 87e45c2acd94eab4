#include "cpu/kernels/gemm.h"

#include <algorithm>
#include <cstring>

#include "cpu/kernels/convert.h"

namespace lowbeam::cpu {
namespace {

// A tile's rows of `a` take 18 kB at this depth, and stay in L1. The part of `b` in use and the part being fetched
// take 200 kB each, and stay in L2.
constexpr int64_t kMaxDepth = 768;
constexpr int64_t kMaxColumns = 64;
/// Each block of rows reads all of `b` from memory again.
constexpr int64_t kMaxRows = 384;
/// Below this many multiplications, handing a block to another thread costs more than it saves.
constexpr int64_t kLeastWork = 1 << 16;

/// The size of the fewest equal pieces that are at most `limit`, rounded up to a multiple.
int64_t even_piece(int64_t total, int64_t limit, int64_t multiple) {
  return total == 0 ? multiple : round_up(ceil_quotient(total, ceil_quotient(total, limit)), multiple);
}

/// Calls `step(start, length)` for pieces of the depth; once even if there is none, so that the result gets zeroed.
void for_each_depth_block(int64_t depth, const auto& step) {
  const int64_t piece = even_piece(depth, kMaxDepth, 16);
  for (int64_t start = 0; start == 0 || start < depth; start += piece) step(start, std::min(piece, depth - start));
}

}  // namespace

void pack(const Kernels& kernels, const Matrix& from, const Panels& to, int64_t columns) {
  for (int64_t column = 0; column < columns; column += to.width) {
    const int64_t width = std::min(to.width, columns - column);
    if (width < to.width) std::memset(to.panel(column).data, 0, to.size_in_bytes(width));
    convert(kernels, from.from(0, column), to.panel(column), to.depth, width);
  }
}

void unpack(const Kernels& kernels, const Panels& from, const Matrix& to, int64_t columns) {
  for (int64_t column = 0; column < columns; column += from.width) {
    convert(kernels, from.panel(column).transposed(), to.from(0, column).transposed(),
            std::min(from.width, columns - column), from.depth);
  }
}

Blocking Blocking::of(const Kernels& kernels, int64_t rows, int64_t columns, int64_t depth, int64_t parts) {
  // A shallow product gets wider blocks, so that its epilogue has longer rows to work on.
  const int64_t widest = kMaxColumns * std::clamp<int64_t>(kMaxDepth / std::max<int64_t>(depth, 1), 1, 4);
  Blocking block{even_piece(rows, kMaxRows, kernels.tile_rows), even_piece(columns, widest, kernels.panel_width)};
  while (ceil_quotient(rows, block.rows) * ceil_quotient(columns, block.columns) < parts &&
         std::min(rows, block.rows) * block.columns * depth >= 2 * kLeastWork) {
    if (block.rows > kernels.tile_rows && (block.rows >= 2 * block.columns || block.columns == kernels.panel_width)) {
      block.rows = round_up(block.rows / 2, kernels.tile_rows);
    } else if (block.columns > kernels.panel_width) {
      block.columns = round_up(block.columns / 2, kernels.panel_width);
    } else {
      break;
    }
  }
  return block;
}

void multiply(const Kernels& kernels, const Matrix& a, const Panels& b, const Matrix& c, int64_t rows,
              int64_t columns) {
  const int64_t panels = ceil_quotient(columns, b.width);
  for_each_depth_block(b.depth, [&](int64_t start, int64_t length) {
    // After the last piece comes, most likely, the next block of columns.
    const void* next = start + length < b.depth ? b.panel(0).at(start + length) : b.from(panels * b.width).data;
    kernels.multiply[b.dtype]({a.at<float>(0, start), a.row_stride, b.panel(0).at(start), b.depth * b.width,
                               c.at<float>(0), c.row_stride, rows, panels, length, start > 0, next});
  });
}

void multiply(const Kernels& kernels, const Matrix& a, const Matrix& b, const Matrix& c, int64_t rows, int64_t columns,
              int64_t depth, Scratch& scratch) {
  const int64_t width = kernels.panel_width;
  for_each_depth_block(depth, [&](int64_t start, int64_t length) {
    Scratch::Scope scope(scratch);
    const Panels packed{scope.take<float>(round_up(columns, width) * length), DType::kF32, length, width};
    pack(kernels, b.from(start, 0), packed, columns);
    kernels.multiply[DType::kF32]({a.at<float>(0, start), a.row_stride, packed.data, length * width, c.at<float>(0),
                                   c.row_stride, rows, ceil_quotient(columns, width), length, start > 0, packed.data});
  });
}

}  // namespace lowbeam::cpu
