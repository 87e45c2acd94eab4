#pragma once

#include <memory>
#include <vector>

#include "backends/cpu/step.h"
#include "plan/outline.h"

namespace lowbeam::cpu {

/// How a weight is stored: unchanged, in GEMM panels, in 8-bit, 5-bit or 4-bit integer panels, as
/// `Kernels::groups_in_lanes` reads it, or transformed for Winograd tiles of 2x2 or 4x4.
enum class Layout : uint8_t { kDense, kPanels, kBytes, kFiveBits, kNibbles, kGroupsInLanes, kWinograd2, kWinograd4 };

constexpr int quantized_bits(Layout layout) {
  return layout == Layout::kBytes ? 8 : layout == Layout::kFiveBits ? 5 : layout == Layout::kNibbles ? 4 : 0;
}

constexpr int winograd_tile(Layout layout) {
  return layout == Layout::kWinograd4 ? 4 : layout == Layout::kWinograd2 ? 2 : 0;
}

/// A buffer that holds a weight of the graph.
struct WeightBuffer {
  int buffer;
  ir::Weight weight;
  Layout layout;
};

struct ConstantBuffer {
  int buffer;
  Scalar value;
};

/// A compiled graph, valid for all sizes. It is immutable and holds no weight data.
struct Plan : plan::Outline {
  Kernels kernels{};
  std::vector<std::unique_ptr<const Step>> steps{};
  std::vector<sym::Expr> sizes{};
  /// The index in `sizes` at which each segment's sizes start, followed by the end of the last segment's.
  std::vector<size_t> size_bounds{0};
  std::vector<WeightBuffer> weights{};
  /// For each step, the indices into `weights` of the weights that it reads. An entry for each segment's predicate
  /// follows those of the steps.
  std::vector<std::vector<int>> weights_of_steps{};
  std::vector<ConstantBuffer> constants{};
};

/// `graph` must be legal for `cpu::target()`.
Plan make_plan(const ir::Graph& graph);

}  // namespace lowbeam::cpu
