// Helpers shared by the register tiles of all GEMM kernels.
#if defined(LOWBEAM_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOWBEAM_TILE_INL_H
#undef LOWBEAM_TILE_INL_H
#else
#define LOWBEAM_TILE_INL_H
#endif

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/vector-inl.h"
#include "base/checked.h"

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

/// sum += a * b, in place. Left to itself, GCC reorders an unrolled loop of these until it runs out of registers, and
/// spills the sums.
HWY_INLINE void accumulate(Vector& sum, Vector a, Vector b) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

/// Prefetches into L2.
HWY_INLINE void prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(*-int-to-ptr)
}

/// A core that reads one stream of addresses gets little more than half of what memory can give it. With this many long
/// streams, read a few cache lines at a time in turn, it gets all.
constexpr int64_t kStreams = 4;

/// How many of these columns go into each stream. Panels follow each other in memory, so each is one long run.
HWY_INLINE int64_t stream_columns(int64_t columns) { return round_up(ceil_quotient(columns, kStreams), kPanelWidth); }

constexpr int64_t kStreamDistance = 512;

/// Prefetches what `prefetch_in_stream` will not, so that all the streams' first misses overlap.
HWY_INLINE void start_stream(const void* start, int64_t bytes = kStreamDistance) {
  for (int64_t offset = 0; offset < bytes; offset += kCacheLine)
    __builtin_prefetch(static_cast<const char*>(start) + offset);
}

/// Call for each row of a panel in one of `kStreams`.
HWY_INLINE void prefetch_in_stream(const void* row, int64_t bytes = kPanelWidth * sizeof(float)) {
  for (int64_t offset = 0; offset < bytes; offset += kCacheLine) {
    __builtin_prefetch(static_cast<const char*>(row) + kStreamDistance + offset);
  }
}

/// A store must own its cache line, which another core may hold even if a plain prefetch has brought a copy.
HWY_INLINE void prefetch_for_writing(uintptr_t address) {
#if HWY_ARCH_X86
  asm volatile("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(reinterpret_cast<const void*>(address), 1);  // NOLINT(*-int-to-ptr)
#endif
}

/// Prefetches one tile of each matrix. That is few enough cache lines to be in flight while the tile is computed.
HWY_INLINE void prefetch_tile(const EpiloguePrefetches& prefetches, int64_t first_row, int64_t rows,
                              int64_t first_column, int64_t columns) {
  constexpr int64_t kFloatBytes = sizeof(float);
  const auto each_line = [&](const EpiloguePrefetch& matrix, auto fetch) HWY_ATTR {
    for (int64_t offset = 0; matrix.start != 0 && offset < columns * kFloatBytes; offset += kCacheLine) {
      const uintptr_t top = matrix.start + first_row * matrix.row_stride + first_column * kFloatBytes + offset;
      for (int64_t row = 0; row < rows; ++row) fetch(top + row * matrix.row_stride);
    }
  };
  // Below -O2, GCC cannot inline these through a pointer.
  each_line(prefetches.result, [](uintptr_t address) HWY_ATTR { prefetch_for_writing(address); });
  each_line(prefetches.operand, [](uintptr_t address) HWY_ATTR { prefetch(address); });
}

}  // namespace lowbeam::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
