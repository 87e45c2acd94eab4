#include "backends/cpu/steps/winograd_choice.h"

#include <algorithm>

#include "backends/cpu/kernels/winograd.h"

namespace lowbeam::cpu {
namespace {

bool suits_winograd(ir::Value matmul) {
  const ir::PatchMatMul& op = *matmul.as<ir::PatchMatMul>();
  return op.groups == 1 && op.size == ir::Axes{3, 3} && op.window.stride == ir::Axes{1, 1} &&
         op.window.dilation == ir::Axes{1, 1} && matmul.input(1).dtype() == DType::kF32 &&
         matmul.input(0).size(-1).is_constant() && matmul.size(-1).is_constant() &&
         matmul.input(0).size(-1).constant_term() >= WinogradFilters::kMinChannels;
}

}  // namespace

WinogradChoice choose_winograd(ir::Value matmul, int64_t panel_width) {
  if (!suits_winograd(matmul)) return {};
  /// With fewer rows than this, a matmul is bound by loading its weights.
  constexpr int64_t kMinRows = 16;
  /// The cost of transforming one number, in multiplications.
  constexpr int64_t kTransformCost = 12;
  /// Transformed filters are up to four times as large. Beyond this size, memory matters more than speed.
  constexpr int64_t kMaxBytes = 40 << 20;
  const auto side = [&](int axis) {
    constexpr int64_t kTypical = 32;
    constexpr int64_t kLarge = 1024;
    const sym::Range range = matmul.size(axis).range();
    return std::min({std::max(kTypical, range.min), range.max, kLarge});
  };
  const int64_t channels = matmul.input(0).size(-1).constant_term();
  const int64_t filters = matmul.size(-1).constant_term();

  Layout best = Layout::kPanels;
  const int64_t direct = 9 * std::max(side(1) * side(2), kMinRows) * channels * round_up(filters, panel_width);
  int64_t min_cost = direct;
  for (const Layout layout : {Layout::kWinograd2, Layout::kWinograd4}) {
    const WinogradFilters stored{nullptr, winograd_tile(layout), channels, panel_width};
    const int64_t tiles = ceil_quotient(side(1), stored.tile) * ceil_quotient(side(2), stored.tile);
    const int64_t columns = round_up(filters, WinogradFilters::kBand);
    const int64_t cost = stored.planes() * (std::max(tiles, kMinRows) * channels * columns +
                                            kTransformCost * tiles * (channels + columns));
    if (cost >= min_cost || stored.size_in_bytes(filters) > kMaxBytes) continue;
    best = layout;
    min_cost = cost;
  }
  return {best, static_cast<double>(direct) / static_cast<double>(std::max<int64_t>(min_cost, 1))};
}

}  // namespace lowbeam::cpu
