// Applies the links of a chain to vectors while they stay in registers.
#if defined(LOWBEAM_LINKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOWBEAM_LINKS_INL_H
#undef LOWBEAM_LINKS_INL_H
#else
#define LOWBEAM_LINKS_INL_H
#endif

#include <cmath>

#include "backends/cpu/kernels/batch-inl.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lowbeam::cpu::HWY_NAMESPACE {

/// The elements of a matrix that one batch holds: a few rows of a few vectors each.
template <int kRows, int kVectors>
struct Patch {
  using Values = Batch<kRows * kVectors>;
  int64_t row;
  int64_t column;

  HWY_INLINE float* start_in(const Matrix& matrix) const {
    return static_cast<float*>(matrix.data) + row * matrix.row_stride + column * matrix.column_stride;
  }

  /// x = function(x, operand)
  template <auto kFunction>
  HWY_INLINE void combine(Values& x, const Matrix& operand) const {
    const float* y = start_in(operand);
    const int64_t stride = operand.row_stride;
    if (operand.column_stride == 0) {
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i, y = opaque(y + stride)) combine_row<kFunction>(x, i, splat_batch<kVectors>(*y));
    } else if (stride == 0) {
      const Batch<kVectors> values = load_batch<kVectors>(y);
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) combine_row<kFunction>(x, i, values);
    } else {
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i, y = opaque(y + stride)) combine_row<kFunction>(x, i, load_batch<kVectors>(y));
    }
  }

  template <auto kFunction>
  static HWY_INLINE void combine_row(Values& x, int index, const Batch<kVectors>& y) {
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i)
      x.vectors[index * kVectors + i] = kFunction(x.vectors[index * kVectors + i], y.vectors[i]);
  }

  HWY_INLINE void write(const Values& x, const Matrix& matrix) const {
    float* out = start_in(matrix);
    const int64_t stride = matrix.row_stride;
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i, out = opaque(out + stride)) {
#pragma GCC unroll 8
      for (int j = 0; j < kVectors; ++j) store(x.vectors[i * kVectors + j], out + j * kLanes);
    }
  }
};

/// A row that is shorter than a vector.
struct ShortRow {
  using Values = Batch<1>;
  int64_t row;
  int64_t length;

  template <auto kFunction>
  HWY_INLINE void combine(Values& x, const Matrix& operand) const {
    const float* y = static_cast<const float*>(operand.data) + row * operand.row_stride;
    x.vectors[0] = kFunction(x.vectors[0], operand.column_stride == 0 ? splat(*y) : load_few(y, length));
  }

  HWY_INLINE void write(const Values& x, const Matrix& matrix) const {
    store_few(x.vectors[0], matrix.at<float>(row), length);
  }
};

/// Whether the operand is a scalar other than NaN. A min or max with it, as in a ReLU, checks only one side for NaN.
HWY_INLINE bool is_bound(const Matrix& operand) {
  return operand.row_stride == 0 && operand.column_stride == 0 && !std::isnan(*static_cast<const float*>(operand.data));
}

template <class Region>
HWY_INLINE void apply_links(typename Region::Values& x, std::span<const Link> links, const Region& region) {
  for (const auto& [kind, operand] : links) {
    if (kind == BinaryKind::kAdd) {
      region.template combine<add>(x, operand);
    } else if (kind == BinaryKind::kMul) {
      region.template combine<mul>(x, operand);
    } else if (kind == BinaryKind::kMax && is_bound(operand)) {
      x = each<at_least>(x, *static_cast<const float*>(operand.data));
    } else if (kind == BinaryKind::kMin && is_bound(operand)) {
      x = each<at_most>(x, *static_cast<const float*>(operand.data));
    } else if (kind == BinaryKind::kMax) {
      region.template combine<max>(x, operand);
    } else if (kind == BinaryKind::kMin) {
      region.template combine<min>(x, operand);
    } else if (kind == BinaryKind::kSub) {
      region.template combine<sub>(x, operand);
    } else {
      region.template combine<div>(x, operand);
    }
  }
}

template <class Region>
HWY_INLINE void apply(const InlineEpilogue& inline_epilogue, typename Region::Values& sums, const Region& region) {
  Region in_operands = region;
  in_operands.row += inline_epilogue.first_row;
  apply_links(sums, inline_epilogue.links, in_operands);
  region.write(sums, inline_epilogue.out);
}

}  // namespace lowbeam::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
