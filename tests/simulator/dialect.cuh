// Defines CUDA C++'s built-ins for the host compiler.
#pragma once

#include "block.h"

static SimulatedBlock* simulated_block;

#define __global__
#define __launch_bounds__(...)
#define __shared__ static
#define threadIdx simulated_block->thread
#define blockIdx simulated_block->index
#define blockDim simulated_block->size
#define memcpy __builtin_memcpy

inline void __syncthreads() { simulated_block->barrier(); }
inline void __syncwarp() { simulated_block->exchange({}); }

template <class T>
T __shfl_xor_sync(unsigned /*lanes*/, T value, int distance) {
  SimulatedMessage own = {};
  memcpy(&own, &value, sizeof(T));
  const SimulatedMessage* all = simulated_block->exchange(own);
  memcpy(&value, &all[threadIdx.x % 32 ^ distance], sizeof(T));
  return value;
}

inline bool __all_sync(unsigned /*lanes*/, bool holds) {
  const SimulatedMessage* all = simulated_block->exchange({{holds}});
  for (int lane = 0; lane < 32; ++lane) holds &= all[lane].words[0];
  return holds;
}

// Only one simulated thread runs at a time, so these need not be atomic.
// clang-format off
template <class T> T atomicAdd(T* at, T x) { const T old = *at; return *at = old + x, old; }
template <class T> T atomicMax(T* at, T x) { const T old = *at; return *at = x > old ? x : old, old; }
template <class T> T atomicCAS(T* at, T seen, T x) { const T old = *at; return *at = old == seen ? x : old, old; }

#define SIMULATE_MATH(name) \
  template <class... T> float name(float x, T... y) { return __builtin_##name##f(x, y...); } \
  template <class... T> double name(double x, T... y) { return __builtin_##name(x, y...); }
SIMULATE_MATH(floor) SIMULATE_MATH(ceil) SIMULATE_MATH(rint) SIMULATE_MATH(trunc) SIMULATE_MATH(sqrt) SIMULATE_MATH(exp)
SIMULATE_MATH(expm1) SIMULATE_MATH(log) SIMULATE_MATH(log1p) SIMULATE_MATH(sin) SIMULATE_MATH(cos) SIMULATE_MATH(tan)
SIMULATE_MATH(atan) SIMULATE_MATH(tanh) SIMULATE_MATH(erf) SIMULATE_MATH(fabs) SIMULATE_MATH(fmod) SIMULATE_MATH(pow)
SIMULATE_MATH(fma) SIMULATE_MATH(fmax)
template <class T> T rsqrt(T x) { return 1 / sqrt(x); }

inline float from_half(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short to_half(float x) { return __builtin_bit_cast(unsigned short, static_cast<_Float16>(x)); }
// clang-format on

inline unsigned short to_bfloat(float x) {
  const auto bits = __builtin_bit_cast(unsigned, x);
  return x != x ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// The instructions of `tensor_cores.cuh`, by the layouts in PTX's manual.

template <bool kIsBfloat>
void multiply_fragments(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  const SimulatedMessage* all = simulated_block->exchange({{a[0], a[1], a[2], a[3], b0, b1}});
  const auto element = [&](int row, int word, int k) {
    const unsigned short bits = all[row * 4 + k % 8 / 2].words[word] >> k % 2 * 16;
    return kIsBfloat ? __builtin_bit_cast(float, static_cast<unsigned>(bits) << 16) : from_half(bits);
  };
  const int lane = threadIdx.x % 32;
  for (int i = 0; i < 4; ++i) {
    for (int k = 0; k < 16; ++k) {
      sums[i] += element(lane / 4, k / 8 * 2 + i / 2, k) * element(lane % 4 * 2 + i % 2, 4 + k / 8, k);
    }
  }
}

template <bool kIsTransposed>
void load_fragments(unsigned (&parts)[4], const void* row) {
  if (reinterpret_cast<unsigned long>(row) % 16 != 0) __builtin_trap();
  SimulatedMessage own = {};
  memcpy(&own, row, 16);
  const SimulatedMessage* rows = simulated_block->exchange(own);
  const int lane = threadIdx.x % 32;
  for (int part = 0; part < 4; ++part) {
    const auto element = [&](int column) {
      const int i = kIsTransposed ? column : lane / 4;
      const int j = kIsTransposed ? lane / 4 : column;
      return rows[8 * part + i].words[j / 2] >> j % 2 * 16 & 0xFFFF;
    };
    parts[part] = element(lane % 4 * 2) | element(lane % 4 * 2 + 1) << 16;
  }
}

/// A copy's destination holds NaNs until its thread waits for it.
static struct SimulatedCopies {
  int count;
  struct {
    void* to;
    const void* from;
  } at[32];
} simulated_copies[1024];

inline void start_copy(void* to, const void* from, bool reads) {
  if ((reinterpret_cast<unsigned long>(to) | reinterpret_cast<unsigned long>(from)) % 16 != 0) __builtin_trap();
  static const char kZeros[16] = {};
  SimulatedCopies& own = simulated_copies[threadIdx.x];
  own.at[own.count++] = {__builtin_memset(to, 0xFF, 16), reads ? from : kZeros};
}

inline void finish_copies() {
  for (SimulatedCopies& own = simulated_copies[threadIdx.x]; own.count > 0; --own.count) {
    memcpy(own.at[own.count - 1].to, own.at[own.count - 1].from, 16);
  }
}

template <auto kKernel, class... Parameters>
constexpr SimulatedKernel simulated(void (*)(Parameters...), int block_limit) {
  static_assert(((sizeof(Parameters) == 8) && ...));
  struct Call {
    Call(Parameters... parameters) { kKernel(parameters...); }
  };
  const auto run = [](SimulatedBlock* block, void** arguments) {
    simulated_block = block;
    Call{*static_cast<Parameters*>(*arguments++)...};  // braces evaluate from left to right
  };
  return {run, sizeof...(Parameters), block_limit};
}
