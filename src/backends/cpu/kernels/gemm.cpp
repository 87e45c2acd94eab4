#include "backends/cpu/kernels/gemm.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/kernels/convert.h"

namespace lowbeam::cpu {
namespace {

/// A tile's rows of `a` take 18 kB at this depth, and stay in L1.
constexpr int64_t kMaxDepth = 768;
/// Each block of rows reads all of `b` from memory again.
constexpr int64_t kMaxRows = 384;
/// The number of result elements that the epilogue gets at once.
constexpr int64_t kStripSize = 2048;
/// From this many rows, it is cheaper to upcast a half-precision `b` once than in every tile.
constexpr int64_t kManyRows = 48;
/// A thread with its own rows reads all of `b`, and needs this many rows to hide those loads behind arithmetic.
constexpr int64_t kOwnRows = 72;
/// With fewer rows than this, a piece is not worth reading a block of `b` from another core's cache.
constexpr int64_t kPieceRows = 24;
/// Below this many multiplications, handing a block to another thread costs more than it saves.
constexpr int64_t kMinWork = 1 << 16;
/// Up to these row counts it is faster not to pack `b`, if it has dense columns and dense rows respectively.
constexpr int64_t kMaxRowsWithDenseColumns = 24;
constexpr int64_t kMaxRowsWithDenseRows = 6;
/// A shorter dot product is dominated by its horizontal sum. A longer one must be split into slabs to stay accurate.
constexpr int64_t kMinUnpackedDepth = 64;
constexpr int64_t kMaxUnpackedDepth = 1 << 15;

/// Splits `total` into the fewest equal pieces of at most `limit`, and returns their size rounded up to `multiple`.
int64_t even_piece(int64_t total, int64_t limit, int64_t multiple) {
  return total == 0 ? multiple : round_up(ceil_quotient(total, ceil_quotient(total, limit)), multiple);
}

/// The part of `b` in use and the part being prefetched must both stay in L2, beside the rows of `a` that pass through.
int64_t max_columns(const Kernels& kernels, int64_t depth) {
  constexpr int64_t kWidest = 128;
  const int64_t fitting = std::min(kernels.l2_bytes / 3 / (kMaxDepth * int64_t{sizeof(float)}), kWidest);
  // A matmul with little depth gets wider blocks, so that its epilogue has longer rows to work on.
  const int64_t columns = fitting * std::clamp<int64_t>(kMaxDepth / std::max<int64_t>(depth, 1), 1, 5);
  return std::max<int64_t>(columns / kernels.tile_columns, 1) * kernels.tile_columns;
}

Panels float_panels(const Kernels& kernels, Scratch::Scope& scope, int64_t depth, int64_t columns) {
  return {scope.take<float>(round_up(columns, kernels.panel_width) * depth), DType::kF32, depth, kernels.panel_width};
}

/// Upcasts half-precision panels to float32 first if there are many rows, and float8 panels always.
Slab as_slab(const Kernels& kernels, Scratch::Scope& scope, const Slab& slab, int64_t rows, int64_t columns,
             int64_t length) {
  const Matrix& first = slab.first_panel;
  if (first.dtype == DType::kF32 || (is_half(first.dtype) && rows < kManyRows)) return slab;
  const Panels wide = float_panels(kernels, scope, length, columns);
  const int64_t run = length * wide.width;
  convert(kernels, {first.data, first.dtype, slab.panel_stride, 1}, {wide.data, DType::kF32, run, 1},
          ceil_quotient(columns, wide.width), run);
  return {wide.panel(0), run, slab.ahead};
}

/// It cuts the depth where `multiply_slabs` does, so that the two agree to the bit.
void multiply_few_rows(const Kernels& kernels, Scratch& scratch, const LeftRows& a, const Panels& b, int64_t rows,
                       int64_t columns, const Epilogue& epilogue) {
  const int64_t width = round_up(columns, kernels.panel_width);
  const int64_t thickness = b.depth > kMaxDepth ? even_piece(b.depth, kMaxDepth, 16) : b.depth;
  Scratch::Scope scope(scratch);
  const Matrix sums{scope.take<float>(rows * width), DType::kF32, width, 1};
  for (int64_t start = 0; start < b.depth; start += thickness) {
    kernels.multiply_few_rows[b.dtype]({a.from(0, start), b.panel(0).at(start), b.depth * b.width, sums.at<float>(0),
                                        width, rows, columns, std::min(thickness, b.depth - start), start > 0});
  }
  epilogue.take(0, rows, sums);
}

}  // namespace

void multiply_slabs(const Kernels& kernels, Scratch& scratch, const LeftRows& a, int64_t rows, int64_t columns,
                    int64_t depth, SlabSource slab_of, const Epilogue& epilogue) {
  if (rows == 0 || columns == 0) return;
  const int64_t width = round_up(columns, kernels.panel_width);
  // A slab is a part of one run of `a`, or several whole runs.
  const int64_t run_length = std::max<int64_t>(depth / a.runs, 1);
  const bool splits_runs = run_length > kMaxDepth;
  const int64_t thickness =
      splits_runs ? even_piece(run_length, kMaxDepth, 16) : even_piece(a.runs, kMaxDepth / run_length, 1) * run_length;
  const int64_t tiles = ceil_quotient(rows, kernels.tile_rows);
  const int64_t strip_tiles = std::max<int64_t>(kStripSize / (width * kernels.tile_rows), 1);
  // With a single slab there are no partial sums to keep, so every strip reuses the same memory.
  const bool keeps_sums = depth > thickness;
  Scratch::Scope scope(scratch);
  const Matrix sums{scope.take<float>((keeps_sums ? rows : strip_tiles * kernels.tile_rows) * width), DType::kF32,
                    width, 1};

  // Even a depth of 0 gets one slab, so that the result is zeroed.
  int64_t start = 0;
  do {
    const int64_t length = std::min({thickness, depth - start, splits_runs ? run_length - start % run_length : depth});
    const LeftRows part = a.runs_from(start / run_length, ceil_quotient(length, run_length));
    Scratch::Scope inner(scratch);
    const Slab slab = slab_of(start, length, inner);
    const bool is_last = start + length == depth;
    const bool is_inlined =
        is_last && epilogue.inline_epilogue && slab.first_panel.dtype == DType::kF32 && columns % kernels.lanes == 0;
    const int64_t bytes_per_tile = ceil_quotient(slab.ahead.length, tiles);
    for (int64_t tile = 0, row = 0; tile < tiles; tile += strip_tiles) {
      const int64_t count = std::min(strip_tiles, tiles - tile);
      const int64_t end = rows * (tile + count) / tiles;
      const Matrix strip = sums.from(keeps_sums ? row : 0, 0);
      InlineEpilogue inline_epilogue = is_inlined ? epilogue.inline_epilogue->from(row) : InlineEpilogue();
      if (epilogue.finish) inline_epilogue.out = strip;
      kernels.multiply[slab.first_panel.dtype](
          {part.from(row, start % run_length),
           slab.first_panel.data,
           slab.panel_stride,
           strip.at<float>(0),
           width,
           end - row,
           columns,
           length / part.runs,
           start > 0,
           {slab.ahead.start + tile * bytes_per_tile, slab.ahead.stride, count * bytes_per_tile},
           is_last ? epilogue.prefetches.from(row, 0) : EpiloguePrefetches(),
           is_inlined ? &inline_epilogue : nullptr});
      if (is_last && !is_inlined) epilogue.take(row, end - row, strip);
      if (is_inlined && epilogue.finish) (*epilogue.finish)(row, end - row, strip);
      row = end;
    }
    start += length;
  } while (start < depth);
}

Lookahead Panels::first_slab() const {
  return {reinterpret_cast<uintptr_t>(data), size_in_bytes(1),
          even_piece(depth, kMaxDepth, 16) * width * size_of(dtype)};
}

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

Blocking Blocking::of(const Kernels& kernels, int64_t rows, int64_t columns, int64_t depth, int64_t parts,
                      int64_t threads) {
  const int64_t down =
      round_up(ceil_quotient(std::max<int64_t>(rows, 1), kMaxRows), rows >= threads * kOwnRows ? threads : 1);
  Blocking block{round_up(ceil_quotient(std::max<int64_t>(rows, 1), down), kernels.tile_rows),
                 even_piece(columns, max_columns(kernels, depth), kernels.panel_width)};
  const auto pieces = [&] {
    return std::max<int64_t>(std::min(block.rows / kPieceRows, block.rows * block.columns * depth / (4 * kMinWork)), 1);
  };
  while (ceil_quotient(rows, block.rows) * ceil_quotient(columns, block.columns) * pieces() < parts &&
         std::min(rows, block.rows) * block.columns * depth >= 2 * kMinWork) {
    if (block.rows > kernels.tile_rows && (block.rows >= 2 * block.columns || block.columns == kernels.panel_width)) {
      block.rows = round_up(block.rows / 2, kernels.tile_rows);
    } else if (block.columns > kernels.panel_width) {
      block.columns = round_up(block.columns / 2, kernels.panel_width);
    } else {
      break;
    }
  }
  block.pieces = pieces();
  return block;
}

Blocking Blocking::of_few_rows(const Kernels& kernels, int64_t rows, int64_t columns, int64_t depth, int64_t parts) {
  constexpr int64_t kWidest = 1024;
  const int64_t width = std::max(ceil_quotient(columns, parts), kMinWork / (rows * depth + 1) + 1);
  return {std::max<int64_t>(rows, 1), round_up(std::min(width, kWidest), kernels.panel_width)};
}

void multiply(const Kernels& kernels, Scratch& scratch, const LeftRows& a, const Panels& b, int64_t rows,
              int64_t columns, const Lookahead& next, const Epilogue& epilogue) {
  if (a.table == nullptr && rows <= kMaxStreamedRows && rows > 0 && b.depth > 0) {
    multiply_few_rows(kernels, scratch, a, b, rows, columns, epilogue);
    return;
  }
  const auto slab_of = [&](int64_t start, int64_t length, Scratch::Scope& scope) -> Slab {
    const Matrix first = b.panel(0).from(start, 0);
    Lookahead ahead = next;
    if (start + length < b.depth) {
      ahead = {reinterpret_cast<uintptr_t>(first.at(length)), b.size_in_bytes(1), length * b.width * size_of(b.dtype)};
    }
    // A single row of tiles reads `b` once and in order, which the processor's own prefetcher serves best.
    if (rows <= kernels.tile_rows) ahead = {};
    return as_slab(kernels, scope, {first, b.depth * b.width, ahead}, rows, columns, length);
  };
  multiply_slabs(kernels, scratch, a, rows, columns, b.depth, slab_of, epilogue);
}

void multiply(const Kernels& kernels, Scratch& scratch, const LeftRows& a, const Matrix& b, int64_t rows,
              int64_t columns, int64_t depth, const Epilogue& epilogue) {
  const int64_t width = kernels.panel_width;
  const auto slab_of = [&](int64_t start, int64_t length, Scratch::Scope& scope) -> Slab {
    // Transposing is fast only if the dtype stays the same.
    const bool is_transposed = b.row_stride == 1 && b.column_stride != 1 && compute_type(b.dtype) == DType::kF32;
    Panels packed = float_panels(kernels, scope, length, columns);
    if (is_transposed) packed.dtype = b.dtype;
    pack(kernels, b.from(start, 0), packed, columns);
    // In a dense transposed matrix the next block of columns follows in memory, and each slab prefetches its share.
    const int64_t bytes = size_of(b.dtype);
    const Lookahead next{reinterpret_cast<uintptr_t>(b.data) + (columns * depth + start * width) * bytes,
                         width * depth * bytes, is_transposed && b.column_stride == depth ? length * width * bytes : 0};
    return as_slab(kernels, scope, {packed.panel(0), length * width, next}, rows, columns, length);
  };
  multiply_slabs(kernels, scratch, a, rows, columns, depth, slab_of, epilogue);
}

bool is_best_in_place(const Matrix& b, int64_t rows, int64_t depth) {
  if (compute_type(b.dtype) != DType::kF32 || depth < kMinUnpackedDepth || depth > kMaxUnpackedDepth) return false;
  return b.row_stride == 1 ? rows <= kMaxRowsWithDenseColumns : b.column_stride == 1 && rows <= kMaxRowsWithDenseRows;
}

void multiply_in_place(const Kernels& kernels, Scratch& scratch, const Matrix& a, const Matrix& b, int64_t rows,
                       int64_t columns, int64_t depth, const Epilogue& epilogue) {
  if (rows == 0 || columns == 0) return;
  Scratch::Scope scope(scratch);
  const int64_t width = round_up(columns, kernels.panel_width);
  const Matrix sums{scope.take<float>(rows * width), DType::kF32, width, 1};
  const auto& by_dtype = b.row_stride == 1 ? kernels.multiply_dense_columns : kernels.multiply_dense_rows;
  by_dtype[b.dtype](a, b, sums, rows, columns, depth);
  epilogue.take(0, rows, sums);
}

}  // namespace lowbeam::cpu
