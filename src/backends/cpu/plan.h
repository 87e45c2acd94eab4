#pragma once

#include <memory>
#include <vector>

#include "backends/cpu/step.h"
#include "plan/outline.h"

namespace lowbeam::cpu {

/// How a weight is stored: as it is, in a GEMM's panels, in narrow panels of 8 or 4 bits, or transformed for Winograd
/// tiles of 2x2 or 4x4.
enum class Layout : uint8_t { kDense, kPanels, kBytes, kNibbles, kWinograd2, kWinograd4 };

constexpr int quantized_bits(Layout layout) {
  return layout == Layout::kBytes ? 8 : layout == Layout::kNibbles ? 4 : 0;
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

/// All that the compiler has decided about a graph, for all sizes. It never changes, and holds no weights.
struct Plan : plan::Outline {
  Kernels kernels{};
  std::vector<std::unique_ptr<const Step>> steps{};
  std::vector<sym::Expr> sizes{};
  /// Where the sizes of each segment start, and where the last one's end.
  std::vector<size_t> size_bounds{0};
  std::vector<WeightBuffer> weights{};
  /// Those that each step reads, by their places in `weights`; after the steps', those of each segment's predicate.
  std::vector<std::vector<int>> weights_of_steps{};
  std::vector<ConstantBuffer> constants{};
};

/// `graph` is legal for `cpu::target()`.
Plan make_plan(const ir::Graph& graph);

}  // namespace lowbeam::cpu
