#include "writers/onnx/reductions.h"

#include <array>

#include "writers/common/sums.h"

namespace lowbeam::onnx {

using ir::Value;

Id Reductions::reduce(Value node, Id x) {
  const auto& [kind, axes] = *node.as<ir::Reduce>();
  if (node.dtype() == DType::kBool) {
    return kind == ReduceKind::kMax ? any(x, axes) : graph_.node("Not", {any(graph_.node("Not", {x}), axes)});
  }
  const DType wide = arithmetic_.supported_type(node.dtype());
  x = arithmetic_.cast(x, node.dtype(), wide);
  const bool needs_workarounds = runtime_ != Runtime::kTensorRt;
  const Id result = runtime_ == Runtime::kOnnxRuntime && writers::is_long_sum(node) ? long_sum(node, x, wide)
                    : needs_workarounds && is_integer(wide) && kind >= ReduceKind::kMin
                        ? integer_extremum(node, x, wide)
                        : plain_reduce(kind, x, axes);
  return arithmetic_.cast(result, wide, node.dtype());
}

// PyTorch keeps the running sum of floats in float64.
Id Reductions::cumulative_sum(Value node, Id x) {
  const DType dtype = node.dtype();
  const DType wide = is_float(dtype) && runtime_ == Runtime::kOnnxRuntime ? DType::kF64 : compute_type(dtype);
  return arithmetic_.cast(graph_.node("CumSum", {arithmetic_.cast(x, dtype, wide), sizes_.scalar(-1)}), wide, dtype);
}

Id Reductions::plain_reduce(ReduceKind kind, Id x, const ir::Axes& axes) {
  constexpr std::array kOperators = {"ReduceSum", "ReduceProd", "ReduceMin", "ReduceMax"};
  const std::string op = kOperators.at(static_cast<size_t>(kind));
  const std::vector<int64_t> listed(axes.begin(), axes.end());
  if (kind != ReduceKind::kSum && graph_.opset < 18) return graph_.node(op, {x}, {{"axes", listed}});
  return graph_.node(op, {x, graph_.integers(listed)});
}

/// Sums in float64. If the sum splits into blocks, only their partial sums are converted.
Id Reductions::long_sum(Value node, Id x, DType dtype) {
  if (const std::optional<writers::Blocks> blocks = writers::Blocks::of(node)) {
    x = graph_.node("Reshape", {x, sizes_.shape(blocks->shape)}, {{"allowzero", 1}});
    x = graph_.node("ReduceSum", {x, graph_.integers({blocks->axis})}, {{"keepdims", 0}});
  }
  const Id sum = plain_reduce(ReduceKind::kSum, arithmetic_.cast(x, dtype, DType::kF64), node.as<ir::Reduce>()->axes);
  return arithmetic_.cast(sum, DType::kF64, dtype);
}

/// The maximum of no integers is the lowest value by ONNX's rules, and 0 in ONNX Runtime. This works with both.
Id Reductions::any(Id x, const ir::Axes& axes) {
  const Id greatest = plain_reduce(ReduceKind::kMax, arithmetic_.cast(x, DType::kBool, DType::kI32), axes);
  return graph_.node("Greater", {greatest, arithmetic_.scalar({DType::kI32, 0})});
}

/// An axis that may be empty is padded with one neutral element. Large int64 values use `ArgMin` or `ArgMax`, which
/// compare them correctly; see `Graph::int64_extremum`.
Id Reductions::integer_extremum(Value node, Id x, DType dtype) {
  const auto& [kind, axes] = *node.as<ir::Reduce>();
  const Id neutral = arithmetic_.scalar(identity_element(kind, node.dtype()).cast(dtype));
  ir::Shape shape = node.input().shape();
  for (const int axis : axes) {
    const bool may_be_empty = shape[axis].range().min <= 0;
    shape[axis] = 1;
    if (may_be_empty) x = graph_.node("Concat", {x, arithmetic_.expanded(neutral, dtype, shape)}, {{"axis", axis}});
    if (dtype == DType::kI32 || (!may_be_empty && bounds_.fits(node.input(), DType::kI32))) {
      x = plain_reduce(kind, x, {axis});
    } else {
      const Id position = graph_.node(kind == ReduceKind::kMin ? "ArgMin" : "ArgMax", {x}, {{"axis", axis}});
      x = graph_.node("GatherElements", {x, position}, {{"axis", axis}});
    }
  }
  return x;
}

}  // namespace lowbeam::onnx
