#include "writers/common/lowerings.h"

#include "ir/indexing.h"

namespace lowbeam::writers {

using ir::Array;
using ir::Value;

bool scatters_rows(Value node) {
  return node.is<ir::Scatter>() && !node.as<ir::Scatter>()->wraps && node.rank() == 2 && node.inputs().size() == 3 &&
         node.input(2).rank() == 1;
}

Value scatter_as_rows(passes::Rewriter& b, Value node) {
  if (!node.is<ir::Scatter>() || scatters_rows(node)) return {};
  ir::Scatter op = *node.as<ir::Scatter>();
  const int indexed = static_cast<int>(node.inputs().size()) - 2;
  const Array base = Array(b, node.input(0)).merge(indexed, node.rank() - indexed).merge(0, indexed);
  Array row;
  for (int axis = 0; axis < indexed; ++axis) {
    const ir::Expr size = node.size(axis);
    Array index = Array(b, node.input(axis + 2)).flatten();
    if (op.wraps) index = where(index < 0, index + size, index);
    // An index that is out of range must stay so, and not spill into the next row.
    row = axis == 0 ? index : where((index >= 0) & (index < size), row * size + index, base.size(0));
  }
  op.wraps = false;
  return b.reshape(b.emit(op, {base, b.reshape(node.input(1), {row.size(0), base.size(1)}), row}), node.shape());
}

Value scatter_by_comparing(passes::Rewriter& b, Value node) {
  if (!scatters_rows(node)) return {};
  const ir::Scatter& op = *node.as<ir::Scatter>();
  const Array base(b, node.input(0));
  const Array updates(b, node.input(1));
  const Array hits = base.positions(0) == Array(b, node.input(2));
  if (op.combines) {
    const Array identity(b, b.constant(identity_element(op.kind, node.dtype())));
    const Array total = where(hits.unsqueeze(2), updates, identity).reduce(op.kind, {1}).squeeze({1});
    return Array::binary(step_of(op.kind), base, total);
  }
  const Array last = maximum(where(hits, hits.positions(1) + 1, 0).max({1}), 0);
  return where(last > 0, gather(pad(updates, 0, 1, 0), {last.squeeze({1})}), base);
}

Value scan_by_doubling(passes::Rewriter& b, Value node) {
  if (!node.is<ir::Scan>()) return {};
  const ReduceKind kind = node.as<ir::Scan>()->kind;
  // Every factor adds its rounding error to a product, whatever the order. PyTorch accumulates in float64.
  constexpr int64_t kMaxFactors = 256;
  const bool is_long =
      kind == ReduceKind::kProduct && is_float(node.dtype()) && node.size(-1).range().max > kMaxFactors;
  const Array x = Array(b, node.input()).cast(is_long ? DType::kF64 : compute_type(node.dtype()));
  const auto step = [&](Array earlier, Array later) { return Array::binary(step_of(kind), earlier, later); };
  return running_total(x, Array(b, b.constant(identity_element(kind, x.dtype()))), step).cast(node.dtype());
}

Value sort_by_counting(passes::Rewriter& b, Value node) {
  const auto* op = node.as<ir::ArgSort>();
  if (op == nullptr) return {};
  const auto precedes = [&](Array x, Array y) {
    if (op->descending) std::swap(x, y);
    return is_float(x.dtype()) ? (x < y) | (is_nan(y) & ~is_nan(x)) : x < y;
  };
  const Array own = Array(b, node.input()).unsqueeze(-1);
  const Array other = own.transpose();
  const Array is_earlier = precedes(other, own) | (~precedes(own, other) & (other.positions(-1) < own.positions(-2)));
  const Array rank = is_earlier.cast(DType::kI64).sum({-1}).transpose();
  return where(rank == arange(b, op->count).unsqueeze(1), rank.positions(-1), 0).sum({-1}).squeeze({-1});
}

}  // namespace lowbeam::writers
