#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cpu/step.h"
#include "plan/memory.h"

namespace lowbeam::cpu {

/// A buffer that holds a weight of the graph.
struct WeightBuffer {
  int buffer;
  ir::Weight weight;
  /// Whether it is in a GEMM's panels, rather than dense.
  bool is_packed;
};

struct ConstantBuffer {
  int buffer;
  Scalar value;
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
  plan::MemoryPlan memory;
};

/// `graph` is legal for `cpu::target()`.
Plan make_plan(const ir::Graph& graph);

}  // namespace lowbeam::cpu
