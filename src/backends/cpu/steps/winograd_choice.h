#pragma once

#include "backends/cpu/plan.h"

namespace lowbeam::cpu {

struct WinogradChoice {
  /// `kPanels` stands for the direct method.
  Layout layout = Layout::kPanels;
  /// As a multiple of the direct method's.
  double speed = 1;
};

/// Picks the layout of a `PatchMatMul`'s filters that should be fastest for one image, with a cost model that counts
/// multiplications.
WinogradChoice choose_winograd(ir::Value matmul, int64_t panel_width);

}  // namespace lowbeam::cpu
