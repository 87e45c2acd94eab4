#include "passes/lower/row_forms.h"

#include <algorithm>

namespace lowbeam::passes {

bool has_row_form(Value node) {
  const auto has_compute_type = [](Value value) { return value.dtype() == compute_type(value.dtype()); };
  if (const auto* scatter = node.as<ir::Scatter>()) return !scatter->combines || has_compute_type(node);
  if (node.is<ir::Scan>() || node.is<ir::ArgSort>()) return has_compute_type(node.input());
  const auto* reduce = node.as<ir::Reduce>();
  return reduce == nullptr || (reduce->axes == ir::Axes{node.rank() - 1} && has_compute_type(node));
}

Value in_compute_type(Rewriter& b, Value node) {
  if (!node.is<ir::Scatter>() && !node.is<ir::Scan>() && !node.is<ir::ArgSort>()) return {};
  std::vector<Value> inputs = node.inputs();
  for (Value& input : inputs) input = b.cast(input, compute_type(input.dtype()));
  return b.cast(b.emit(node.op(), inputs), node.dtype());
}

Value reduce_rows(Rewriter& b, Value node) {
  const auto* reduce = node.as<ir::Reduce>();
  if (reduce == nullptr) return {};
  ir::Axes order = ir::all_axes(node.rank());
  std::ranges::stable_partition(order, [&](int axis) { return std::ranges::count(reduce->axes, axis) == 0; });
  const Value x = b.permute(b.cast(node.input(), compute_type(node.dtype())), order);
  const int count = static_cast<int>(reduce->axes.size());
  const Value rows =
      b.reshape(x, ir::joined(ir::leading(x.shape(), count), {sym::product(ir::trailing(x.shape(), count))}));
  return b.reshape(b.cast(b.reduce(reduce->kind, rows, {rows.rank() - 1}), node.dtype()), node.shape());
}

Value multiply_and_sum(Rewriter& b, Value node) {
  if (!node.is<ir::MatMul>()) return {};
  const DType wide = compute_type(node.dtype());
  const Value x = b.cast(node.input(0), wide);
  const Value y = b.transpose(b.cast(node.input(1), wide));
  const ir::Shape terms = ir::joined(node.shape(), {x.size(-1)});
  const Value rows = b.broadcast(b.reshape(x, ir::joined(ir::leading(x.shape(), 1), {1, x.size(-1)})), terms);
  const Value columns =
      y.rank() == 2 ? y : b.reshape(y, ir::joined(ir::leading(y.shape(), 2), {1, y.size(-2), y.size(-1)}));
  const Value sums = b.reduce(ReduceKind::kSum, b.mul(rows, b.broadcast(columns, terms)), {node.rank()});
  return b.reshape(b.cast(sums, node.dtype()), node.shape());
}

}  // namespace lowbeam::passes
