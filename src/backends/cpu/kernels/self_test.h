// Optional instructions are tried before they are used. A processor may have one that is slower than the plain kernel,
// as AVX512-BF16 is on some. And a kernel may never have run on a processor of this kind.
#pragma once

#include "backends/cpu/kernels/kernels.h"

namespace lowbeam::cpu {

/// The outcome of one small matmul with two tables of kernels.
struct Comparison {
  bool agrees = false;
  /// How many times as fast the second table is.
  double speed = 0;
};

enum class TrialMatMul : uint8_t { kBFloat16, kIntegerRows, kByteBlocks, kNibbleBlocks };

Comparison compare_kernels(const Kernels& plain, const Kernels& candidate, TrialMatMul matmul);

/// These put into the table each optional instruction that agrees with the plain kernel and is faster. Each takes a few
/// milliseconds the first time. An instruction that disagrees is reported on standard error.
void adopt_integer_instructions(Kernels& kernels);
void adopt_bfloat16_instructions(Kernels& kernels);

}  // namespace lowbeam::cpu
