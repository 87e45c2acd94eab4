// The table of inner loops. Kernels know pointers and sizes, never the graph, and run on the calling thread.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "backends/cpu/kernels/matrix.h"
#include "base/elementwise.h"

namespace lowbeam::cpu {

/// `length` neighbouring elements of each operand and of the result, which overlaps none. A reduction writes one.
struct Row {
  void* out = nullptr;
  std::array<const void*, 3> in{};
  int64_t length = 0;
  float epsilon = 0;
};
using RowKernel = void (*)(const Row&);

using ConvertKernel = void (*)(const Matrix& from, const Matrix& to, int64_t rows, int64_t columns);

/// One step of a chain: x = kind(x, operand). The operand is float32, with a column stride of 1 or 0.
struct Link {
  BinaryKind kind{};
  Matrix operand;

  static constexpr bool can_be(BinaryKind kind) {
    using enum BinaryKind;
    return kind == kAdd || kind == kSub || kind == kMul || kind == kDiv || kind == kMin || kind == kMax;
  }
};

/// An epilogue that is one chain, for a kernel to apply to its sums while they are in registers.
struct InlineEpilogue {
  std::span<const Link> links;
  /// float32 with dense rows, and none of the operands.
  Matrix out;
  /// Where the kernel's first row lies in `out` and in the operands.
  int64_t first_row = 0;

  InlineEpilogue from(int64_t row) const { return {links, out, first_row + row}; }
};

/// Memory to fetch into the cache during a product, for one that comes later: a run for each panel. It need not be
/// valid.
struct Lookahead {
  uintptr_t start = 0;
  /// In bytes.
  int64_t stride = 0;
  int64_t length = 0;
};

/// Floats in the shape of a product that its epilogue will read or write. They need not be valid; 0 stands for none.
struct EpiloguePrefetch {
  uintptr_t start = 0;
  /// In bytes.
  int64_t row_stride = 0;
};
using EpiloguePrefetches = std::array<EpiloguePrefetch, 2>;

inline EpiloguePrefetches from_row(EpiloguePrefetches prefetches, int64_t row) {
  for (EpiloguePrefetch& hint : prefetches) hint.start += row * hint.row_stride;
  return prefetches;
}

/// c = a * b, or c += a * b. `b` is in panels: `panel_width` columns side by side, row after row.
struct PanelMatMul {
  const float* a;
  int64_t a_stride;
  const void* b;
  /// Elements from one panel to the next.
  int64_t panel_stride;
  /// Has room for whole panels.
  float* c;
  int64_t c_stride;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  bool accumulate;
  Lookahead ahead{};
  EpiloguePrefetches prefetches{};
  /// Takes the result in the place of `c`. It needs a float32 `b`, and columns that fill whole vectors.
  const InlineEpilogue* inline_epilogue = nullptr;
  /// A row of `a` may be several runs of `depth`, with `gap` elements between them. `b` has rows for all.
  int64_t runs = 1;
  int64_t gap = 0;
};
using PanelKernel = void (*)(const PanelMatMul&);

/// c = a * b, with `b` read where it lies. `a` and `c` are float32 with dense rows, and `c` has room for whole panels.
using UnpackedKernel = void (*)(const Matrix& a, const Matrix& b, const Matrix& c, int64_t rows, int64_t columns,
                                int64_t depth);

/// One place of a depthwise convolution's window: the channels of the first pixel's input there, and their weights.
struct Tap {
  const float* input;
  const float* weights;
};

/// The state of softmaxes that are computed a part of the row at a time. Each has a number for every row.
struct RunningSoftmax {
  float* max;
  float* sum;
  /// What brings whatever was made from earlier parts to the new maximum.
  float* factor;

  RunningSoftmax from(int64_t row) const { return {max + row, sum + row, factor + row}; }
};

/// Between a vector and a matrix of floats whose dense rows are a multiple of `panel_width` long.
using VectorKernel = void (*)(const float* vector, const Matrix& matrix, float* out, int64_t rows, int64_t columns);

/// Places in rows and columns, each of which holds a run of channels.
struct Square {
  float* data;
  int64_t row_stride;
  int64_t column_stride;
};

/// Each takes the places of one square, row after row, to another square. There are at least 16 channels.
struct WinogradKernels {
  using Transform = void (*)(const float* const* from, const Square& to, int64_t channels);
  Transform input = nullptr;
  Transform filter = nullptr;
  Transform output = nullptr;
  /// After `output`: a bit for each place of the outputs that is not finite, or so small beside the products that their
  /// rounding errors drown it. The channels are whole vectors.
  uint32_t (*find_inaccurate)(const float* const* products, const Square& outputs, int64_t channels) = nullptr;
};

struct QuantizedPanels;
struct IntegerRows;

/// For a quantized right factor (`quantized_gemm.h`). Each `out` is float32, and has room for whole panels.
struct QuantizedKernels {
  /// The most rows that `multiply_floats` takes.
  static constexpr int64_t kFewRows = 4;

  /// Dequantizes some rows of the first panel. `start` and `length` are multiples of 8.
  void (*widen)(const QuantizedPanels& b, int64_t start, int64_t length, float* out) = nullptr;
  /// `work` has room for twice the floats of `a`, at the padded depth.
  void (*multiply_floats)(const Matrix& a, const QuantizedPanels& b, const Matrix& out, int64_t rows, int64_t columns,
                          float* work) = nullptr;

  /// How many integers of a left factor a word holds.
  int64_t integers_per_word = 0;
  int64_t tile_rows = 0;
  /// `bytes` has dense rows. `zeros` has one column, of the same dtype.
  void (*prepare_rows)(const Matrix& bytes, const Matrix& zeros, const IntegerRows& to, int64_t rows,
                       int64_t depth) = nullptr;
  /// `b` has one group.
  void (*multiply_integers)(const IntegerRows& a, const QuantizedPanels& b, const Matrix& out, int64_t rows,
                            int64_t columns, const EpiloguePrefetches& prefetches) = nullptr;
};

/// Indexed by an enumeration.
template <class T, class Key, size_t kSize>
struct EnumTable {
  std::array<T, kSize> items{};

  T& operator[](Key key) { return items[static_cast<size_t>(key)]; }
  const T& operator[](Key key) const { return items[static_cast<size_t>(key)]; }
};
template <class T>
using ByDType = EnumTable<T, DType, kAllDTypes.size()>;
template <class Kind>
using ByKind = EnumTable<RowKernel, Kind, names_of(Kind{}).size()>;

struct Kernels {
  /// The table for the best instruction set that the processor has.
  static Kernels select();

  std::string instruction_set;

  // For the dtypes that `compute_type` gives.
  ByDType<ByKind<UnaryKind>> unary;
  ByDType<ByKind<BinaryKind>> binary;
  ByDType<ByKind<ReduceKind>> reduce;
  ByDType<RowKernel> choose;

  // For float32.
  RowKernel silu = nullptr;
  RowKernel gelu = nullptr;
  RowKernel gelu_tanh = nullptr;
  RowKernel softmax = nullptr;
  RowKernel layer_norm = nullptr;
  RowKernel rms_norm = nullptr;
  /// Takes each element of `first`, which is like an operand, through the links. `out` has dense rows, and may be
  /// `first`.
  void (*chain)(const Matrix& first, std::span<const Link> links, const Matrix& out, int64_t rows,
                int64_t columns) = nullptr;

  /// Replaces the next scores of each row by their exponentials, less the new maximum. Rows have room for whole panels.
  void (*continue_softmax)(const Matrix& scores, int64_t rows, int64_t length, const RunningSoftmax& state) = nullptr;
  /// `keep` has a byte for each score.
  void (*hide_scores)(float* scores, const void* keep, int64_t length, float hidden) = nullptr;
  /// By the matrix's dtype: out = matrix * vector, and out += vector * matrix.
  ByDType<VectorKernel> dot_rows;
  ByDType<VectorKernel> add_rows;

  /// By the side of a tile of outputs: 2 or 4.
  std::array<WinogradKernels, 5> winograd;

  /// Sums the taps for each of `pixels`, whose inputs are `pixel_step` apart, into rows of `channels`.
  void (*depthwise)(std::span<const Tap> taps, int64_t pixel_step, const InlineEpilogue& inline_epilogue,
                    int64_t pixels, int64_t channels) = nullptr;

  /// By source and target dtype: for any strides, and, where there is a faster one, for column strides of 1.
  ByDType<ByDType<ConvertKernel>> convert_strided;
  ByDType<ByDType<ConvertKernel>> convert_dense;
  /// Within a dtype, where there is one: from a row stride of 1 to a column stride of 1.
  ByDType<ConvertKernel> transpose;

  /// By the dtype of `b`: float32, float16 or bfloat16.
  ByDType<PanelKernel> multiply;
  /// The same, for a `b` whose row stride is 1, and for one whose column stride is.
  ByDType<UnpackedKernel> multiply_dense_columns;
  ByDType<UnpackedKernel> multiply_dense_rows;
  QuantizedKernels quantized;
  /// Floats in a vector.
  int64_t lanes = 0;
  int64_t panel_width = 0;
  int64_t tile_rows = 0;
};

/// The instruction sets that both this build and the processor have, best first.
std::vector<std::string> available_instruction_sets();

/// For tests: makes `Kernels::select` choose this one. An empty name lifts the restriction.
void restrict_instruction_set(const std::string& name);

}  // namespace lowbeam::cpu
