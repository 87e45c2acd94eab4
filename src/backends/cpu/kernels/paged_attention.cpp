#include "backends/cpu/kernels/paged_attention.h"

#include <cmath>

namespace lowbeam::cpu {

PartialAttention PartialAttention::take(const Kernels& kernels, Scratch::Scope& scope, int64_t rows,
                                        int64_t value_depth) {
  const int64_t width = round_up(value_depth, kernels.lanes);
  return {scope.take<float>(rows), scope.take<float>(rows), {scope.take<float>(rows * width), DType::kF32, width, 1}};
}

void PartialAttention::merge(const PartialAttention& later, int64_t rows) const {
  for (int64_t row = 0; row < rows; ++row) {
    if (later.sum[row] == 0) continue;
    const bool is_larger = later.max[row] > max[row];
    const float smaller = std::exp(-std::abs(later.max[row] - max[row]));
    const float own = is_larger ? smaller : 1;
    const float other = is_larger ? 1 : smaller;
    if (is_larger) max[row] = later.max[row];
    sum[row] = sum[row] * own + later.sum[row] * other;
    auto* __restrict total = weighted.at<float>(row);
    const auto* __restrict part = later.weighted.at<float>(row);
    for (int64_t i = 0; i < weighted.row_stride; ++i) total[i] = total[i] * own + part[i] * other;
  }
}

}  // namespace lowbeam::cpu
