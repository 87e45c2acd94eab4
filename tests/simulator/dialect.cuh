// Defines CUDA C++'s built-ins for the host compiler.
#pragma once

#include "block.h"

static SimulatedBlock* simulated_block;

#define __global__
#define __launch_bounds__(threads)
#define __shared__ static
#define threadIdx simulated_block->thread
#define blockIdx simulated_block->index
#define blockDim simulated_block->size
#define memcpy __builtin_memcpy

inline void __syncthreads() { simulated_block->barrier(0, 0); }

template <class T>
T __shfl_xor_sync(unsigned /*lanes*/, T value, int distance) {
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof(T));
  bits = simulated_block->barrier(bits, threadIdx.x ^ distance);
  memcpy(&value, &bits, sizeof(T));
  return value;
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
template <class T> T rsqrt(T x) { return 1 / sqrt(x); }

inline float from_half(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short to_half(float x) { return __builtin_bit_cast(unsigned short, static_cast<_Float16>(x)); }
// clang-format on

inline unsigned short to_bfloat(float x) {
  const auto bits = __builtin_bit_cast(unsigned, x);
  return x != x ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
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
