// Helpers shared by the kernels that multiply floats by quantized weights.
#if defined(LOWBEAM_DEQUANTIZE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOWBEAM_DEQUANTIZE_INL_H
#undef LOWBEAM_DEQUANTIZE_INL_H
#else
#define LOWBEAM_DEQUANTIZE_INL_H
#endif

#include "backends/cpu/kernels/batch-inl.h"
#include "backends/cpu/kernels/quantized_gemm.h"
#include "backends/cpu/kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lowbeam::cpu::HWY_NAMESPACE {

HWY_INLINE Vector minus_product(Vector x, Vector a, Vector b) { return hn::NegMulAdd(a, b, x); }

/// The scales and zero points of one quantization group of a panel. Like the packed fields, the zero points are offset
/// so that `lowest` is 0.
struct GroupParameters {
  Batch<2> scale;
  Batch<2> zero;

  HWY_INLINE GroupParameters(const Matrix& scales, const Matrix& zeros, int64_t group, float lowest)
      : scale(load(scales, group, 0), load(scales, group, kLanes)),
        zero(each<sub>(Batch<2>(load(zeros, group, 0), load(zeros, group, kLanes)), lowest)) {}
};

/// Call once for each row of a panel. Panels are contiguous, so the prefetching continues into the next one.
HWY_INLINE void prefetch_ahead(const void* words) {
  constexpr int64_t kFetchDistance = 2048;
  for (int64_t offset = 0; offset < kPanelWidth * 4; offset += kCacheLine) {
    __builtin_prefetch(static_cast<const char*>(words) + kFetchDistance + offset);
  }
}

}  // namespace lowbeam::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
