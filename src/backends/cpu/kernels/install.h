// Each kernel file fills in its part of the table. The portable loops go in first, and SIMD code replaces some.
#pragma once

#include "backends/cpu/kernels/kernels.h"

namespace lowbeam::cpu {

void install_portable(Kernels& kernels);
void install_simd_attention(Kernels& kernels);
void install_simd_block_gemm(Kernels& kernels);
void install_simd_chain(Kernels& kernels);
void install_simd_convert(Kernels& kernels);
void install_simd_depthwise(Kernels& kernels);
void install_simd_elementwise(Kernels& kernels);
void install_simd_gemm(Kernels& kernels);
void install_simd_group_search(Kernels& kernels);
void install_simd_groups(Kernels& kernels);
void install_simd_integer_gemm(Kernels& kernels);
void install_simd_paged_attention(Kernels& kernels);
void install_simd_quantized_gemm(Kernels& kernels);
void install_simd_rows(Kernels& kernels);
void install_simd_unpacked_gemm(Kernels& kernels);
void install_simd_vision(Kernels& kernels);
void install_simd_winograd(Kernels& kernels);

/// These switch to the processor's dot product of four bytes, and return whether it has one.
bool install_native_block_gemm(Kernels& kernels);
bool install_native_integer_gemm(Kernels& kernels);

}  // namespace lowbeam::cpu
