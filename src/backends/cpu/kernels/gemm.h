// Matrix multiplication, one block of the result at a time. It always accumulates in float32.
#pragma once

#include <optional>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/scratch.h"
#include "base/function_ref.h"

namespace lowbeam::cpu {

/// A packed right operand, in the order that the register tile reads it: panel after panel, the last padded with zeros.
struct Panels {
  void* data = nullptr;
  DType dtype = DType::kF32;
  int64_t depth = 0;
  int64_t width = 0;

  /// The panel that starts at this column.
  Matrix panel(int64_t column) const {
    return {static_cast<std::byte*>(data) + column * depth * size_of(dtype), dtype, width, 1};
  }
  Panels from(int64_t column) const { return {panel(column).data, dtype, depth, width}; }
  /// Skips this many matrices of a stack, each with `columns` columns.
  Panels after(int64_t matrices, int64_t columns) const { return from(matrices * round_up(columns, width)); }
  int64_t size_in_bytes(int64_t columns) const { return round_up(columns, width) * depth * size_of(dtype); }
  /// The part of each panel that a matmul reads first.
  Lookahead first_slab() const;
};

void pack(const Kernels& kernels, const Matrix& from, const Panels& to, int64_t columns);
void unpack(const Kernels& kernels, const Panels& from, const Matrix& to, int64_t columns);

/// How a matmul is divided into blocks, each of which is one task of a parallel loop.
struct Blocking {
  int64_t rows;
  int64_t columns;
  /// The number of row bands that a block is worth splitting into when a thread would otherwise be idle.
  int64_t pieces = 1;

  /// Makes at least `parts` pieces, if the matmul is large enough for that. Given enough rows, each of `threads` gets
  /// its own rows, which are then usually still in its cache from the previous step.
  static Blocking of(const Kernels& kernels, int64_t rows, int64_t columns, int64_t depth, int64_t parts,
                     int64_t threads = 1);

  /// Makes wide blocks that span all rows. The weights then stream so quickly that starting a block is a large cost.
  static Blocking of_few_rows(const Kernels& kernels, int64_t rows, int64_t columns, int64_t depth, int64_t parts);
};

/// What to do with a matmul's result.
struct Epilogue {
  using Take = FunctionRef<void(int64_t first_row, int64_t rows, const Matrix& strip)>;

  /// Receives each float32 strip of rows as soon as it is finished, while it is still in L1. It may overwrite the
  /// strip.
  Take take;
  /// If set, it is equivalent to `take`, and is used instead wherever the register tile can apply it.
  std::optional<InlineEpilogue> inline_epilogue{};
  EpiloguePrefetches prefetches{};
  /// If set, `inline_epilogue` is only the first part of `take`. It then writes to the strip, and this does the rest.
  std::optional<Take> finish{};
};

/// A range of rows of `b`, in panels.
struct Slab {
  Matrix first_panel;
  int64_t panel_stride;
  Lookahead ahead{};
};

/// Returns `length` rows of `b` from `start`. That is a multiple of 16, unless the rows of `a` have several runs.
using SlabSource = FunctionRef<Slab(int64_t start, int64_t length, Scratch::Scope& scope)>;

/// Computes a * b, reading a few hundred rows of `b` at a time.
void multiply_slabs(const Kernels& kernels, Scratch& scratch, const LeftRows& a, int64_t rows, int64_t columns,
                    int64_t depth, SlabSource slab_of, const Epilogue& epilogue);

/// The same for a packed `b`. It prefetches `next` during its last slab.
void multiply(const Kernels& kernels, Scratch& scratch, const LeftRows& a, const Panels& b, int64_t rows,
              int64_t columns, const Lookahead& next, const Epilogue& epilogue);

/// The same for a `b` with any strides, which is packed on the fly.
void multiply(const Kernels& kernels, Scratch& scratch, const LeftRows& a, const Matrix& b, int64_t rows,
              int64_t columns, int64_t depth, const Epilogue& epilogue);

/// Whether a matmul with this many rows is faster if it reads `b` in place than if it packs it.
bool is_best_in_place(const Matrix& b, int64_t rows, int64_t depth);

/// Computes such a matmul, or any block of it. `a` is float32 with dense rows. It sums in a different order than
/// `multiply`. If `b` has dense rows, it is fastest with wide blocks.
void multiply_in_place(const Kernels& kernels, Scratch& scratch, const Matrix& a, const Matrix& b, int64_t rows,
                       int64_t columns, int64_t depth, const Epilogue& epilogue);

}  // namespace lowbeam::cpu
