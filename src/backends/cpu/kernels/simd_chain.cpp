// Chains of float32 arithmetic, such as a bias, a scale, a residual and a ReLU, computed entirely in registers.
#include <algorithm>

#include "backends/cpu/kernels/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/simd_chain.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/links-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lowbeam::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector second(const Vector& /*unset*/, Vector value) { return value; }

template <class Region>
HWY_INLINE Region::Values compute(const Matrix& first, std::span<const Link> links, const Region& region) {
  typename Region::Values x;
  region.template combine<second>(x, first);
  apply_links(x, links, region);
  return x;
}

/// Computes `kBand` rows from `top`, in the widest patches that fit between `column` and `end`. Interpreting the links
/// costs as much for one vector as for eight, so narrow patches are made tall.
template <int kBand, int kVectors = 8>
HWY_INLINE void compute_band(const Matrix& first, std::span<const Link> links, const Matrix& out, int64_t top,
                             int64_t column, int64_t end) {
  constexpr int kRows = std::min(kBand, 8 / kVectors);
  const int64_t stop = end - (end - column) % (kVectors * kLanes);
  const int64_t bottom = column < stop ? top + kBand : top;
#pragma GCC unroll 1
  for (int64_t row = top; row < bottom; row += kRows) {
    for (Patch<kRows, kVectors> patch{row, column}; patch.column < stop; patch.column += kVectors * kLanes) {
      patch.write(compute(first, links, patch), out);
    }
  }
  if constexpr (kVectors > 1) compute_band<kBand, kVectors / 2>(first, links, out, top, stop, end);
}

/// Computes whole bands from `row`, and returns the first row that remains.
template <int kBand>
HWY_INLINE int64_t compute_bands(const Matrix& first, std::span<const Link> links, const Matrix& out, int64_t row,
                                 int64_t rows, int64_t columns) {
  const int64_t whole = columns / kLanes * kLanes;
  for (; row + kBand <= rows; row += kBand) {
    // As in `map`, a last vector that overlaps the one before is computed first.
    const Patch<kBand, 1> tail{row, columns - kLanes};
    const Batch<kBand> last = whole < columns ? compute(first, links, tail) : splat_batch<kBand>(0);
    compute_band<kBand>(first, links, out, row, 0, whole);
    if (whole < columns) tail.write(last, out);
  }
  return row;
}

void chain(const Matrix& first, std::span<const Link> links, const Matrix& out, int64_t rows, int64_t columns) {
  if (columns >= kLanes) {
    compute_bands<1>(first, links, out, compute_bands<8>(first, links, out, 0, rows, columns), rows, columns);
    return;
  }
  for (int64_t row = 0; row < rows && columns > 0; ++row) {
    const ShortRow region{row, columns};
    region.write(compute(first, links, region), out);
  }
}

void install(Kernels& kernels) { kernels.chain = chain; }

}  // namespace
}  // namespace lowbeam::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lowbeam::cpu {
HWY_EXPORT(install);
void install_simd_chain(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace lowbeam::cpu
#endif
