#include "backends/cpu/kernels/kernels.h"

#include <hwy/targets.h>
#include <unistd.h>

#include "backends/cpu/kernels/install.h"
#include "backends/cpu/kernels/self_test.h"

namespace lowbeam::cpu {
namespace {

std::optional<BFloat16Unit> imposed_unit;

}  // namespace

void impose_bfloat16_unit(const std::optional<BFloat16Unit>& unit) { imposed_unit = unit; }

Kernels Kernels::select(bool for_integers, bool for_bfloat16) {
  Kernels kernels;
  constexpr int64_t kTypicalL2 = 512 << 10;
  const int64_t reported = sysconf(_SC_LEVEL2_CACHE_SIZE);  // 0 on Arm
  kernels.l2_bytes = reported > 0 ? reported : kTypicalL2;
  install_portable(kernels);
  install_simd_attention(kernels);
  install_simd_block_gemm(kernels);
  install_simd_chain(kernels);
  install_simd_convert(kernels);
  install_simd_depthwise(kernels);
  install_simd_vision(kernels);
  install_simd_elementwise(kernels);
  install_simd_gemm(kernels);
  install_simd_group_search(kernels);
  install_simd_groups(kernels);
  install_simd_integer_gemm(kernels);
  install_simd_paged_attention(kernels);
  install_simd_quantized_gemm(kernels);
  install_simd_rows(kernels);
  install_simd_unpacked_gemm(kernels);
  install_simd_winograd(kernels);
  if (for_integers) adopt_integer_instructions(kernels);
  if (for_bfloat16) adopt_bfloat16_instructions(kernels);
  if (for_bfloat16 && imposed_unit) kernels.bfloat16 = imposed_unit;
  if (kernels.bfloat16) kernels.instruction_set += " and " + std::string(kernels.bfloat16->name);
  return kernels;
}

std::vector<std::string> available_instruction_sets() {
  std::vector<std::string> names;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) names.emplace_back(hwy::TargetName(target));
  return names;
}

void restrict_instruction_set(const std::string& name) {
  hwy::SetSupportedTargetsForTest(0);
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    if (name == hwy::TargetName(target)) hwy::SetSupportedTargetsForTest(target);
  }
}

}  // namespace lowbeam::cpu
