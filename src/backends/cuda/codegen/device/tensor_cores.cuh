// The warp-wide instructions of sm_80 for half-precision matmuls, and the copies that feed them.
//
// A warp holds a matrix as fragments. Lane i has the row i / 4 of each 8x8 part, and there the two adjacent columns
// from i % 4 * 2. An operand's pair is one word.
#pragma once

#include "teams.cuh"

#ifdef __CUDA_ARCH__
/// sums (16x8) += a (16x16) times the transpose of b (8x16). The parts of `a` are in column-major order.
template <bool kIsBfloat>
void multiply_fragments(f32 (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#define LOWBEAM_MMA(type)                                                                                              \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                                     \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kIsBfloat) {
    LOWBEAM_MMA("bf16");
  } else {
    LOWBEAM_MMA("f16");
  }
}

inline u32 in_shared_memory(const void* address) { return static_cast<u32>(__cvta_generic_to_shared(address)); }

/// Loads four 8x8 parts from shared memory. Lane i names the row i % 8 of the part i / 8.
template <bool kIsTransposed>
void load_fragments(u32 (&parts)[4], const void* row) {
#define LOWBEAM_LDMATRIX(option)                                                        \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" option ".shared.b16 {%0,%1,%2,%3},[%4];" \
               : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])         \
               : "r"(in_shared_memory(row)))
  if constexpr (kIsTransposed) {
    LOWBEAM_LDMATRIX(".trans");
  } else {
    LOWBEAM_LDMATRIX("");
  }
}

/// Starts to copy 16 bytes to shared memory, or to fill them with zeros without reading.
inline void start_copy(void* to, const void* from, bool reads) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(in_shared_memory(to)), "l"(from),
               "r"(reads ? 16 : 0));
}

/// Waits for this thread's copies only.
inline void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
#endif

template <class T>
void multiply_add(f32 (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  multiply_fragments<kIsSame<T, bf16>>(sums, a, b0, b1);
}

/// Rounds two numbers to a word of a fragment.
template <class T>
u32 to_pair(f32 first, f32 second) {
#ifdef __CUDA_ARCH__
  u32 pair;
  if constexpr (kIsSame<T, bf16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  }
  return pair;
#else
  return from_bits<u32>(Pack<T, 2>{{to_storage<T>(first), to_storage<T>(second)}});
#endif
}
