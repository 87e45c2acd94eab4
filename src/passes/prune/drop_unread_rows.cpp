#include "passes/prune/drop_unread_rows.h"

#include "ir/shapes.h"
#include "passes/prune/trace_axis.h"
#include "passes/rewrite.h"

namespace lowbeam::passes {
namespace {

/// A slice of a value. `nullopt` means the whole value.
using Part = std::optional<ir::Slice>;

Part along(std::optional<int> axis, ir::Slice slice) {
  if (!axis) return std::nullopt;
  slice.axis = *axis;
  return slice;
}

/// The node's operation, adjusted to compute only this slice of its result.
ir::Op sliced_op(Value node, const ir::Slice& slice) {
  const ir::Shape shape = ir::with_size(node.shape(), slice.axis, slice.length);
  if (node.is<ir::Reshape>()) return ir::Reshape{shape};
  if (node.is<ir::Broadcast>()) return ir::Broadcast{shape};
  return node.op();
}

/// The part of each operand that is read when this part of the node is computed.
std::vector<Part> parts_read_by(Value node, const Part& part) {
  std::vector<Part> parts(node.inputs().size());
  if (part) {
    const OperandAxes axes = trace_axis(node, part->axis).value();
    for (size_t i = 0; i < parts.size(); ++i) parts[i] = along(axes[i], *part);
  } else if (const auto* slice = node.as<ir::Slice>()) {
    parts[0] = *slice;
  }
  return parts;
}

ir::PerValue<Part> find_parts_to_compute(const ir::Graph& graph) {
  ir::PerValue<Part> parts(graph);
  ir::PerValue<bool> is_read(graph);
  const auto read = [&](Value value, const Part& part) {
    parts[value] = !is_read[value] || parts[value] == part ? part : std::nullopt;
    is_read[value] = true;
  };
  for (const Value output : graph.outputs) read(output, std::nullopt);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    Part& part = parts[*node];
    if (part && !trace_axis(*node, part->axis)) part.reset();
    const std::vector<Part> of_operands = parts_read_by(*node, part);
    for (size_t i = 0; i < of_operands.size(); ++i) read(node->input(i), of_operands[i]);
  }
  return parts;
}

/// Slices the operand of a broadcast instead of its result, so that later passes still see which axes repeat.
Value slice_of(ir::Builder& b, Value whole, const ir::Slice& slice) {
  if (!whole.is<ir::Broadcast>()) return b.emit(slice, {whole});
  const bool repeats = whole.input().size(slice.axis) == 1;
  return b.emit(sliced_op(whole, slice), {repeats ? whole.input() : b.emit(slice, whole.inputs())});
}

}  // namespace

ir::Graph drop_unread_rows(const ir::Graph& graph) {
  if (ir::has_control(graph)) return graph;
  const ir::PerValue<Part> parts = find_parts_to_compute(graph);
  ir::Builder b;
  copy_requirements(graph, b);
  ir::PerValue<Value> rebuilt(graph);
  for (const Value node : graph.nodes) {
    b.set_origin_like(node);
    std::vector<Value> operands = rebuilt.of(node.inputs());
    const std::vector<Part> wanted = parts_read_by(node, parts[node]);
    for (size_t i = 0; i < operands.size(); ++i) {
      if (wanted[i] && !parts[node.input(i)]) operands[i] = slice_of(b, operands[i], *wanted[i]);
    }
    if (parts[node]) {
      rebuilt[node] = b.emit(sliced_op(node, *parts[node]), operands);
    } else {
      rebuilt[node] = node.is<ir::Slice>() ? operands[0] : b.emit(node.op(), operands);
    }
  }
  return std::move(b).finish(rebuilt.of(graph.outputs));
}

}  // namespace lowbeam::passes
