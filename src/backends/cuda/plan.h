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
  /// Whether it is stored with its last two axes swapped, as the libraries like a right factor and as PyTorch has it.
  bool is_transposed;
};

/// A place where a kernel may report a `Fault`.
struct FaultSite {
  size_t step;
  /// That of the axis, if it is an index that may be out of range. Otherwise an integer may be divided by zero.
  std::optional<sym::Expr> size{};
  bool wraps = false;
};

/// All that the compiler has decided about a graph, for all sizes and for any GPU. It holds no weights.
struct Plan : plan::Outline {
  std::vector<std::unique_ptr<const Step>> steps{};
  /// For each step, whether it touches an input or an output, whose addresses change from call to call.
  std::vector<bool> touches_io{};
  std::vector<WeightBuffer> weights{};
  std::vector<FaultSite> faults{};
  /// Each once.
  std::vector<Source> sources{};
  /// It owns the nodes that steps and buffers refer to.
  ir::Graph graph{};
};

/// `graph` is legal for `cuda::target()`. This needs no GPU.
Plan make_plan(const ir::Graph& graph);

/// `schedule` is of a graph that is legal for `target(libraries)`.
Plan make_plan(const ir::Graph& graph, plan::Schedule schedule, Libraries libraries);

}  // namespace lowbeam::cuda
