#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "backends/cuda/nvidia/compiler.h"
#include "backends/cuda/step.h"
#include "backends/cuda/target.h"
#include "plan/outline.h"

namespace lowbeam::cuda {

struct WeightBuffer {
  int buffer;
  ir::Weight weight;
  /// Whether it is stored with its last two axes swapped, which is PyTorch's layout and the libraries' preferred one
  /// for a right operand.
  bool is_transposed;
};

/// A point in a kernel that may report a `Fault`.
struct FaultSite {
  size_t step;
  /// The size of the indexed axis, if the fault is an index out of range. Otherwise it is an integer division by zero.
  std::optional<sym::Expr> size{};
  bool wraps = false;
};

/// A graph compiled for all sizes and for any GPU. It holds no weights.
struct Plan : plan::Outline {
  std::vector<std::unique_ptr<const Step>> steps{};
  /// For each step, the inputs and outputs that it touches, whose addresses may change from call to call.
  std::vector<std::vector<int>> io_buffers{};
  std::vector<WeightBuffer> weights{};
  std::vector<FaultSite> faults{};
  /// The kernels' sources, without duplicates.
  std::vector<Source> sources{};
  /// Owns the nodes that steps and buffers refer to.
  ir::Graph graph{};
};

/// `graph` must be legal for `cuda::target()`. This needs no GPU.
Plan make_plan(const ir::Graph& graph);

/// `graph` must be legal for `target(libraries)`, and `schedule` must be its schedule.
Plan make_plan(const ir::Graph& graph, plan::Schedule schedule, Libraries libraries);

}  // namespace lowbeam::cuda
