#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cpu/step.h"
#include "ir/requirements.h"
#include "plan/memory.h"

namespace lowbeam::cpu {

/// How a weight is stored: as it is, in a GEMM's panels, or transformed for Winograd tiles of 2x2 or 4x4.
enum class Layout : uint8_t { kDense, kPanels, kWinograd2, kWinograd4 };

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

/// Steps whose sizes are all known when the first of them starts. A plan has several only if sizes depend on the data,
/// or if it has loops.
struct Segment {
  struct Branch {
    int if_true;
    int if_false;
  };

  size_t first_step = 0;
  size_t end_step = 0;
  size_t first_size = 0;
  size_t end_size = 0;
  /// Of the buffers that are first used here.
  plan::MemoryPlan memory{};
  std::vector<int> outputs{};

  /// The element that is read after the last step, to be bound as a size or to choose the next segment.
  Matrices verdict{};
  std::optional<ir::SizeBinder> binder{};
  std::optional<Branch> branch{};
};

/// All that the compiler has decided about a graph, for all sizes. It never changes, and holds no weights.
struct Plan {
  Kernels kernels;
  std::vector<std::unique_ptr<const Step>> steps;
  /// One for each step.
  std::vector<StepInfo> infos;
  std::vector<sym::Expr> sizes;

  /// Buffers are numbered: first the inputs, then the outputs, then the rest.
  int buffer_count = 0;
  std::vector<ir::Type> outputs;
  std::vector<WeightBuffer> weights;
  std::vector<ConstantBuffer> constants;
  /// For each input.
  std::vector<bool> is_written;
  std::vector<Segment> segments;
};

/// `graph` is legal for `cpu::target()`.
Plan make_plan(const ir::Graph& graph);

}  // namespace lowbeam::cpu
