// The table of inner loops. Kernels know pointers and sizes, never the graph, and run on the calling thread.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/elementwise.h"
#include "cpu/kernels/matrix.h"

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

/// c = a * b, or c += a * b. `b` is in panels: `panel_width` columns side by side, row after row.
struct PanelProduct {
  const float* a;
  int64_t a_stride;
  const void* b;
  /// Elements from one panel to the next.
  int64_t panel_stride;
  /// Has room for whole panels.
  float* c;
  int64_t c_stride;
  int64_t rows;
  int64_t panels;
  int64_t depth;
  bool accumulate;
  /// The `b` of the product that comes next, to be fetched from memory during this one. It need not be valid.
  const void* next_b;
};
using PanelKernel = void (*)(const PanelProduct&);

/// One place of a depthwise convolution's window: the channels of the first pixel's input there, and their weights.
struct Tap {
  const float* input;
  const float* weights;
};

/// The state of a softmax that is computed a part of the row at a time.
struct RunningSoftmax {
  float max;
  float sum;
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
  RowKernel gelu = nullptr;
  RowKernel gelu_tanh = nullptr;
  RowKernel softmax = nullptr;
  RowKernel layer_norm = nullptr;
  RowKernel rms_norm = nullptr;
  /// Replaces the next scores of a row by their exponentials, less the new maximum. Gives the factor that brings
  /// whatever was made from earlier ones to that maximum.
  float (*continue_softmax)(float* scores, int64_t length, RunningSoftmax& state) = nullptr;
  /// `keep` has a byte for each score.
  void (*hide_scores)(float* scores, const void* keep, int64_t length, float hidden) = nullptr;
  /// x = x * factor + addend, or, with no addend, x * factor.
  void (*scale)(float* x, int64_t length, float factor, const float* addend) = nullptr;

  /// Sums the taps for each of `pixels`, whose inputs are `pixel_step` apart, into dense rows of `channels`.
  void (*depthwise)(std::span<const Tap> taps, int64_t pixel_step, float* out, int64_t pixels,
                    int64_t channels) = nullptr;

  /// By source and target dtype: for any strides, and, where there is a faster one, for column strides of 1.
  ByDType<ByDType<ConvertKernel>> convert_strided;
  ByDType<ByDType<ConvertKernel>> convert_dense;
  /// float32, from a row stride of 1 to a column stride of 1.
  ConvertKernel transpose = nullptr;

  /// By the dtype of `b`: float32, float16 or bfloat16.
  ByDType<PanelKernel> multiply;
  int64_t panel_width = 0;
  int64_t tile_rows = 0;
};

/// The instruction sets that both this build and the processor have, best first.
std::vector<std::string> available_instruction_sets();

/// For tests: makes `Kernels::select` choose this one. An empty name lifts the restriction.
void restrict_instruction_set(const std::string& name);

}  // namespace lowbeam::cpu
