#pragma once

#include "writers/onnx/arithmetic.h"

namespace lowbeam::onnx {

/// Emits reductions and scans in forms for which ONNX Runtime gives PyTorch's answer. `x` is the node's operand.
class Reductions {
 public:
  Reductions(const writers::Bounds& bounds, Runtime runtime, Graph& graph, Sizes& sizes, Arithmetic& arithmetic)
      : bounds_(bounds), runtime_(runtime), graph_(graph), sizes_(sizes), arithmetic_(arithmetic) {}

  Id reduce(ir::Value node, Id x);
  Id cumulative_sum(ir::Value node, Id x);

 private:
  Id plain_reduce(ReduceKind kind, Id x, const ir::Axes& axes);
  Id long_sum(ir::Value node, Id x, DType dtype);
  Id any(Id x, const ir::Axes& axes);
  Id integer_extremum(ir::Value node, Id x, DType dtype);

  const writers::Bounds& bounds_;
  Runtime runtime_;
  Graph& graph_;
  Sizes& sizes_;
  Arithmetic& arithmetic_;
};

}  // namespace lowbeam::onnx
