#include "passes/prune/trace_axis.h"

#include <algorithm>

namespace lowbeam::passes {
namespace {

using ir::Value;

std::optional<OperandAxes> through_reshape(Value node, int axis) {
  const auto split = [](const ir::Shape& shape, int at) {
    return std::array{sym::product(std::span(shape).first(at)), shape[at],
                      sym::product(std::span(shape).subspan(at + 1))};
  };
  for (int source = 0; source < node.input().rank(); ++source) {
    if (split(node.input().shape(), source) == split(node.shape(), axis)) return OperandAxes{source};
  }
  return std::nullopt;
}

std::optional<OperandAxes> through_blocks(Value node, int axis) {
  OperandAxes axes;
  for (const Value operand : node.inputs()) {
    if (operand.size(axis) != 1 && operand.size(axis) != node.size(axis)) return std::nullopt;
    axes.push_back(operand.size(axis) == node.size(axis) ? std::optional(axis) : std::nullopt);
  }
  return axes;
}

/// Whether the node may combine or move elements along this axis.
bool mixes_positions(Value node, int axis) {
  if (const auto* slice = node.as<ir::Slice>()) return axis == slice->axis;
  if (const auto* concat = node.as<ir::Concat>()) return axis == concat->axis;
  if (const auto* reduce = node.as<ir::Reduce>()) return std::ranges::count(reduce->axes, axis) != 0;
  if (node.is<ir::Attention>() && node.as<ir::Attention>()->causal && axis == node.rank() - 2) return true;
  const bool works_on_rows = node.is<ir::MatMul>() || node.is<ir::Linear>() || node.is<ir::Norm>() ||
                             node.is<ir::Softmax>() || node.is<ir::RoundRows>() || node.is<ir::Attention>();
  return works_on_rows ? axis == node.rank() - 1 : !ir::is_elementwise(node.op());
}

}  // namespace

std::optional<OperandAxes> trace_axis(Value node, int axis) {
  if (const auto* permute = node.as<ir::Permute>()) return OperandAxes{permute->order[axis]};
  if (node.is<ir::Reshape>()) return through_reshape(node, axis);
  if (node.is<ir::Broadcast>()) {
    return OperandAxes{node.input().size(axis) == node.size(axis) ? std::optional(axis) : std::nullopt};
  }
  if (ir::is_quantize_or_dequantize(node.op())) return through_blocks(node, axis);
  if (mixes_positions(node, axis)) return std::nullopt;

  OperandAxes axes(node.inputs().size(), axis);
  const bool is_row_axis = axis == node.rank() - 2;
  if (node.is<ir::Attention>() && is_row_axis) axes[1] = axes[2] = std::nullopt;
  if (node.is<ir::MatMul>() && (is_row_axis || node.input(1).rank() == 2)) axes[1] = std::nullopt;
  if (node.is<ir::Linear>() || node.is<ir::Norm>()) std::fill(axes.begin() + 1, axes.end(), std::nullopt);
  return axes;
}

}  // namespace lowbeam::passes
