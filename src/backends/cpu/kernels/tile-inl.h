// Helpers shared by the register tiles of all GEMM kernels.
#if defined(LOWBEAM_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOWBEAM_TILE_INL_H
#undef LOWBEAM_TILE_INL_H
#else
#define LOWBEAM_TILE_INL_H
#endif

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lowbeam::cpu::HWY_NAMESPACE {

constexpr int kRegisters = HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3) ? 32 : 16;
constexpr int64_t kPanelWidth = 2 * kLanes;
constexpr int64_t kCacheLine = 64;

/// An optimization barrier. Without it, GCC keeps each address of the unrolled loop in its own variable, and spills.
template <class T>
HWY_INLINE T opaque(T value) {
  asm("" : "+r"(value));
  return value;
}

/// Prefetches into L2.
HWY_INLINE void prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(*-int-to-ptr)
}

/// Prefetches one tile of each matrix. That is few enough cache lines to be in flight while the tile is computed.
HWY_INLINE void prefetch_tile(const EpiloguePrefetches& prefetches, int64_t first_row, int64_t rows,
                              int64_t first_column, int64_t columns) {
  constexpr int64_t kFloatBytes = sizeof(float);
  for (const auto& [start, row_stride] : prefetches) {
    if (start == 0) return;
    for (int64_t offset = 0; offset < columns * kFloatBytes; offset += kCacheLine) {
      const uintptr_t top = start + first_row * row_stride + first_column * kFloatBytes + offset;
      for (int64_t row = 0; row < rows; ++row) prefetch(top + row * row_stride);
    }
  }
}

}  // namespace lowbeam::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
