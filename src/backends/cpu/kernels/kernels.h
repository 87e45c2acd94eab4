// The table of inner loops. Kernels take pointers and sizes, know nothing of the graph, and run on the calling thread.
//
// A matmul's rows, columns and depth are BLAS's M, N and K. A matrix has dense rows if its column stride is 1.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/cpu/kernels/matrix.h"
#include "backends/cpu/kernels/matrix_units.h"
#include "base/elementwise.h"

namespace lowbeam::cpu {

/// `length` contiguous elements of each operand and of the result, which overlaps no operand. A reduction writes a
/// single element.
struct Row {
  void* out = nullptr;
  std::array<const void*, 3> in{};
  int64_t length = 0;
  float epsilon = 0;
  /// As in `ir::RotateHalf`.
  int64_t span = 0;
};
using RowKernel = void (*)(const Row&);

using ConvertKernel = void (*)(const Matrix& from, const Matrix& to, int64_t rows, int64_t columns);

/// One step x = kind(x, operand) of a chain, which is a sequence of binary operations computed in registers. The
/// operand is float32, with a column stride of 1 or 0.
struct Link {
  BinaryKind kind{};
  Matrix operand;

  static constexpr bool can_be(BinaryKind kind) {
    using enum BinaryKind;
    return kind == kAdd || kind == kSub || kind == kMul || kind == kDiv || kind == kMin || kind == kMax;
  }
};

/// A chain that is an epilogue or the start of one, which a kernel applies to its accumulators while they are still in
/// registers.
struct InlineEpilogue {
  std::span<const Link> links;
  /// float32 with dense rows. It must not alias an operand of the links.
  Matrix out;
  /// The row of the operands that corresponds to the kernel's first row.
  int64_t first_row = 0;

  InlineEpilogue from(int64_t row) const { return {links, out.from(row, 0), first_row + row}; }
};

/// Memory to prefetch during one matmul for a later one: a range for each panel. The addresses need not be valid.
struct Lookahead {
  uintptr_t start = 0;
  /// In bytes.
  int64_t stride = 0;
  int64_t length = 0;
};

/// A float32 matrix of the result's shape that the epilogue will read or write, to prefetch during the matmul. The
/// addresses need not be valid, and a `start` of 0 means that there is no matrix.
struct EpiloguePrefetch {
  uintptr_t start = 0;
  /// In bytes.
  int64_t row_stride = 0;

  EpiloguePrefetch from(int64_t row, int64_t column) const {
    return {start == 0 ? 0 : start + row * row_stride + column * sizeof(float), row_stride};
  }
};

struct EpiloguePrefetches {
  EpiloguePrefetch result;
  /// A residual, for example.
  EpiloguePrefetch operand;

  EpiloguePrefetches from(int64_t row, int64_t column) const {
    return {result.from(row, column), operand.from(row, column)};
  }
};

/// The rows of a matmul's left operand. They are either `stride` apart, or made of several runs of equal length that
/// are found through a table of pointers. That is how a convolution reads its patches in place.
struct LeftRows {
  const float* data = nullptr;
  /// The distance between rows, in elements or in entries of the table.
  int64_t stride = 0;
  const float* const* table = nullptr;
  int64_t runs = 1;
  /// Each run starts this many elements after its pointer.
  int64_t offset = 0;

  /// `matrix` is float32 with dense rows.
  static LeftRows of(const Matrix& matrix) { return {matrix.at<float>(0), matrix.row_stride}; }

  LeftRows runs_from(int64_t first, int64_t count) const {
    return table == nullptr || count == 0 ? *this : LeftRows{nullptr, stride, table + first, count, offset};
  }

  /// Skips some rows, and some elements of each run.
  LeftRows from(int64_t row, int64_t element) const {
    if (table == nullptr) return {data + row * stride + element, stride};
    return {nullptr, stride, table + row * stride, runs, offset + element};
  }
};

/// c = a * b, or c += a * b. `b` is in panels: `panel_width` columns side by side, row after row.
struct PanelMatMul {
  LeftRows a;
  const void* b;
  /// The distance from one panel to the next, in elements.
  int64_t panel_stride;
  /// Has room for whole panels.
  float* c;
  int64_t c_stride;
  int64_t rows;
  int64_t columns;
  /// The length of each run of `a`. `b` has rows for all the runs.
  int64_t depth;
  bool accumulate;
  Lookahead ahead{};
  EpiloguePrefetches prefetches{};
  /// If set, receives the result instead of `c`. It needs a float32 `b`, and columns that fill whole vectors.
  const InlineEpilogue* inline_epilogue = nullptr;
};
using PanelKernel = void (*)(const PanelMatMul&);
inline constexpr int kMaxStreamedRows = 12;

/// c = a * b, with `b` read in place. `a` and `c` are float32 with dense rows, and `c` has room for whole panels.
using UnpackedKernel = void (*)(const Matrix& a, const Matrix& b, const Matrix& c, int64_t rows, int64_t columns,
                                int64_t depth);

/// One position in a depthwise convolution's window: the first pixel's input channels there, and their weights.
struct Tap {
  const float* input;
  const float* weights;
};

/// A pixel of an image, by its offset in elements, and its share in a sum.
struct WeightedPixel {
  int64_t offset;
  float weight;
};

/// The state of an online softmax, which sees each row a part at a time. Each array has one number per row.
struct RunningSoftmax {
  float* max;
  float* sum;
  /// Rescales what was accumulated from earlier parts to the new maximum.
  float* factor;

  RunningSoftmax from(int64_t row) const { return {max + row, sum + row, factor + row}; }
};

/// A matrix-vector product. The matrix holds floats in dense rows, whose length is a multiple of `panel_width`.
using VectorKernel = void (*)(const float* vector, const Matrix& matrix, float* out, int64_t rows, int64_t columns);

/// A square grid in which each position holds contiguous channels.
struct Square {
  float* data;
  int64_t row_stride;
  int64_t column_stride;
};

/// Each transform reads the positions of one square, in row-major order, and writes another square. There must be at
/// least 16 channels.
struct WinogradKernels {
  using Transform = void (*)(const float* const* from, const Square& to, int64_t channels);
  Transform input = nullptr;
  Transform filter = nullptr;
  Transform output = nullptr;
  /// Call after `output`. Returns a bit for each output position that is not finite, or is so small relative to the
  /// products that their rounding errors dominate it. The channels must fill whole vectors.
  uint32_t (*find_inaccurate)(const float* const* products, const Square& outputs, int64_t channels) = nullptr;
};

struct SpanAttention;
struct QuantizedPanels;
struct IntegerRows;

/// `unit` may be null.
using IntegerKernel = void (*)(const IntegerRows& a, const QuantizedPanels& b, const Matrix& out, int64_t rows,
                               int64_t columns, const EpiloguePrefetches& prefetches, IntegerUnit::Multiply unit);

/// Kernels for a left operand that is quantized in blocks of one length.
struct BlockKernels {
  /// The words that a block takes, with its scale.
  int64_t block_words = 0;
  int64_t tile_rows = 0;
  /// Quantizes and packs one row. Returns whether it is finite.
  bool (*round_row)(const float* row, int64_t depth, uint32_t* words) = nullptr;
  IntegerKernel multiply = nullptr;
  IntegerUnit::Multiply unit = nullptr;
};

/// Kernels for a quantized right operand (`quantized_gemm.h`). Each `out` is float32, and has room for whole panels.
struct QuantizedKernels {
  /// The most rows that `multiply_floats` takes.
  static constexpr int64_t kFewRows = 4;

  /// Dequantizes some rows of the first panel. `start` and `length` are multiples of 8.
  void (*widen)(const QuantizedPanels& b, int64_t start, int64_t length, float* out) = nullptr;
  /// `work` has room for twice the floats of `a`, at the padded depth. The rows are a part of `all_rows`, which
  /// selects the method.
  void (*multiply_floats)(const Matrix& a, const QuantizedPanels& b, const Matrix& out, int64_t rows, int64_t columns,
                          int64_t all_rows, float* work) = nullptr;

  /// How many integers of the left operand a 32-bit word holds.
  int64_t integers_per_word = 0;
  /// About how fast 8-bit integers are multiplied, as a multiple of float32's speed.
  double speed = 0;
  int64_t tile_rows = 0;
  /// Packs a quantized left operand. `bytes` has dense rows, and `zeros` is a column of zero points of the same dtype.
  void (*prepare_rows)(const Matrix& bytes, const Matrix& zeros, const IntegerRows& to, int64_t rows,
                       int64_t depth) = nullptr;
  /// `b` must have a single quantization group.
  IntegerKernel multiply_integers = nullptr;
  IntegerUnit::Multiply unit_for_rows = nullptr;

  /// `b` must be int8, with zero points of 0, and one group or groups that are whole blocks.
  BlockKernels byte_blocks;
  /// `b` must have 4 or 5 bits, and groups that are whole blocks.
  BlockKernels nibble_blocks;

  /// Each column of `weights` is a group of `IntegerRows::kNibbleBlock`. Finds the scale and zero point that minimize
  /// its squared errors, each times the `importance` of its row. Without that, large weights count for more. The
  /// columns must fill whole vectors.
  void (*search_groups)(const Matrix& weights, const float* importance, int bits, int64_t columns, float* scales,
                        float* zeros) = nullptr;
};

/// An array that is indexed by an enumeration.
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
  /// The table for the best instruction set that the processor has. Optional instructions for narrow types are
  /// tested before their first use, so ask only for those that will be used.
  static Kernels select(bool for_integers = false, bool for_bfloat16 = false);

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
  RowKernel rotate_half = nullptr;
  /// Applies the links to each element of `first`, which is laid out like a link's operand. `out` has dense rows, and
  /// may alias `first`.
  void (*chain)(const Matrix& first, std::span<const Link> links, const Matrix& out, int64_t rows,
                int64_t columns) = nullptr;

  /// Updates the state with the next scores of each row, and replaces each by exp(score - new maximum). Rows must have
  /// room for whole panels.
  void (*continue_softmax)(const Matrix& scores, int64_t rows, int64_t length, const RunningSoftmax& state) = nullptr;
  /// `keep` has a byte for each score.
  void (*hide_scores)(float* scores, const void* keep, int64_t length, float hidden) = nullptr;
  /// Indexed by the matrix's dtype. They compute out = matrix * vector and out += vector * matrix respectively.
  ByDType<VectorKernel> dot_rows;
  ByDType<VectorKernel> add_rows;
  /// Indexed by the cache's dtype. See `paged_attention.h`.
  ByDType<void (*)(const SpanAttention&)> attend_to_span;

  /// Indexed by the side of an output tile: 2 or 4.
  std::array<WinogradKernels, 5> winograd;

  /// Sums the taps for each of `pixels` output pixels, whose inputs are `pixel_step` apart, into rows of `channels`.
  void (*depthwise)(std::span<const Tap> taps, int64_t pixel_step, const InlineEpilogue& inline_epilogue,
                    const EpiloguePrefetches& prefetches, int64_t pixels, int64_t channels) = nullptr;

  /// A grouped convolution in which each group has `width` inputs and outputs, and whole groups fill the vectors.
  /// `patches` is a table without an offset, with a run of all the channels for each tap. `filters` is [vector, tap,
  /// output in its group, lane], where a lane is an input channel.
  void (*groups_in_lanes)(const LeftRows& patches, const float* filters, const Matrix& out, int64_t pixels,
                          int64_t groups, int64_t width) = nullptr;

  /// The weighted sum of pixels whose channels are adjacent.
  void (*blend_pixels)(const float* image, std::span<const WeightedPixel> pixels, float* out,
                       int64_t channels) = nullptr;
  /// Whether a box's intersection over union with any of the others is above the threshold. A box is its four sides and
  /// its area. `others` has a column for each, and room for whole vectors.
  bool (*overlaps_any)(const std::array<float, 5>& box, const Matrix& others, int64_t count, float threshold) = nullptr;

  /// Indexed by source and target dtype. The first takes any strides; the second needs column strides of 1, and is
  /// faster for some dtypes.
  ByDType<ByDType<ConvertKernel>> convert_strided;
  ByDType<ByDType<ConvertKernel>> convert_dense;
  /// Copies from a row stride of 1 to a column stride of 1, within one dtype. Null for dtypes without such a kernel.
  ByDType<ConvertKernel> transpose;

  /// Indexed by the dtype of `b`: float32, float16 or bfloat16.
  ByDType<PanelKernel> multiply;
  /// The same for a `b` that comes from memory, and 1 to `kMaxStreamedRows` rows of `a` that have no table. It uses
  /// neither the prefetches nor the epilogue. It takes float8 too, as do the next two.
  ByDType<PanelKernel> multiply_few_rows;
  /// The same as `multiply` for an unpacked `b`, with a row stride of 1 and a column stride of 1 respectively.
  ByDType<UnpackedKernel> multiply_dense_columns;
  ByDType<UnpackedKernel> multiply_dense_rows;
  QuantizedKernels quantized;
  /// Its tile is as wide as a panel, or a whole part of one.
  std::optional<BFloat16Unit> bfloat16;
  /// Floats in a vector.
  int64_t lanes = 0;
  int64_t panel_width = 0;
  /// The size of the GEMM's register tile.
  int64_t tile_rows = 0;
  int64_t tile_columns = 0;
  /// The size of one core's second-level cache, from which block sizes are derived.
  int64_t l2_bytes = 0;
};

/// The instruction sets that both this build and the processor have, best first.
std::vector<std::string> available_instruction_sets();

/// For tests: makes `Kernels::select` choose this one. An empty name lifts the restriction.
void restrict_instruction_set(const std::string& name);
/// For tests: makes it choose this unit, such as a software model, whatever its speed. `nullopt` lifts the choice.
void impose_bfloat16_unit(const std::optional<BFloat16Unit>& unit);

}  // namespace lowbeam::cpu
