// The matrix product, a block of the result at a time. It always accumulates in float32.
#pragma once

#include <optional>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/scratch.h"
#include "base/function_ref.h"

namespace lowbeam::cpu {

/// A right-hand matrix in the order that the tile reads it: panel after panel, the last filled up with zeros.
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
  /// Where a stack goes on after so many matrices of this many columns.
  Panels after(int64_t matrices, int64_t columns) const { return from(matrices * round_up(columns, width)); }
  int64_t size_in_bytes(int64_t columns) const { return round_up(columns, width) * depth * size_of(dtype); }
};

void pack(const Kernels& kernels, const Matrix& from, const Panels& to, int64_t columns);
void unpack(const Kernels& kernels, const Panels& from, const Matrix& to, int64_t columns);

/// How a product is cut into blocks that one thread computes whole.
struct Blocking {
  int64_t rows;
  int64_t columns;
  /// Into how many bands of rows it is worth cutting a block, for a thread that would otherwise wait.
  int64_t pieces = 1;

  /// With `parts` pieces at least, if the product is large enough to share between so many. If there are
  /// rows enough, each of `threads` gets its own, which it then mostly has in its cache from the step before.
  static Blocking of(const Kernels& kernels, int64_t rows, int64_t columns, int64_t depth, int64_t parts,
                     int64_t threads = 1);

  /// Wide blocks of all the rows, for quantized weights. They stream by so quickly that starting a block costs much.
  static Blocking of_few_rows(const Kernels& kernels, int64_t rows, int64_t columns, int64_t depth, int64_t parts);
};

/// What becomes of a product.
struct Epilogue {
  /// Gets each strip of rows as soon as it is finished, while it is still in L1. The strip is float32.
  FunctionRef<void(int64_t first_row, int64_t rows, const Matrix& strip)> take;
  /// If there is one, it does the same as `take`, and is preferred where the tile can apply it.
  std::optional<InlineEpilogue> inline_epilogue{};
  EpiloguePrefetches prefetches{};
};

/// Some neighbouring rows of `b`, in panels.
struct Slab {
  Matrix first_panel;
  int64_t panel_stride;
  Lookahead ahead{};
};

/// Gives the rows of `b` from `start` on, which is a multiple of 16.
using SlabSource = FunctionRef<Slab(int64_t start, int64_t length, Scratch::Scope& scope)>;

/// Computes a * b, where `a` is float32 with dense rows, from a few hundred rows of `b` at a time.
void multiply_slabs(const Kernels& kernels, Scratch& scratch, const Matrix& a, int64_t rows, int64_t columns,
                    int64_t depth, SlabSource slab_of, const Epilogue& epilogue);

/// The same for a `b` in panels. `next` is null, or where the panels lie that will be wanted next.
void multiply(const Kernels& kernels, Scratch& scratch, const Matrix& a, const Panels& b, int64_t rows, int64_t columns,
              const void* next, const Epilogue& epilogue);

/// The same for a `b` of any strides, which is packed on the way.
void multiply(const Kernels& kernels, Scratch& scratch, const Matrix& a, const Matrix& b, int64_t rows, int64_t columns,
              int64_t depth, const Epilogue& epilogue);

/// Whether a matmul of so few rows is quicker with this `b` read where it lies than packed.
bool is_best_in_place(const Matrix& b, int64_t rows, int64_t depth);

/// For such a matmul, or any block of it. It sums in another order than `multiply`. If the rows of `b` are dense, it
/// is quickest in wide blocks.
void multiply_in_place(const Kernels& kernels, Scratch& scratch, const Matrix& a, const Matrix& b, int64_t rows,
                       int64_t columns, int64_t depth, const Epilogue& epilogue);

}  // namespace lowbeam::cpu
