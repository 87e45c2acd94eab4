#include "writers/common/indexing.h"

#include <algorithm>

#include "ir/indexing.h"

namespace lowbeam::writers {
namespace {

using ir::Array;
using ir::Value;

Array scatter_by_comparing(const ir::Scatter& op, Array base, Array updates, Array index) {
  const Array hits = base.positions(0) == index;
  if (op.combines) {
    const Array identity = base.sibling(base.builder().constant(identity_element(op.kind, base.dtype())));
    const Array total = where(hits.unsqueeze(2), updates, identity).reduce(op.kind, {1}).squeeze({1});
    return Array::binary(step_of(op.kind), base, total);
  }
  const Array last = maximum(where(hits, hits.positions(1) + 1, 0).max({1}), 0);
  return where(last > 0, gather(pad(updates, 0, 1, 0), {last.squeeze({1})}), base);
}

/// A scan along the first axis that starts anew wherever the sorted keys change.
Array scan_runs(Array rows, Array keys, ReduceKind kind) {
  const ir::Expr length = keys.size(0);
  for (int64_t step = 1; step < ir::longest(length); step *= 2) {
    const auto earlier = [&](Array x) { return pad(x, 0, sym::min(step, length), 0, -1).slice(0, 0, length); };
    rows = where((earlier(keys) == keys).unsqueeze(1), Array::binary(step_of(kind), earlier(rows), rows), rows);
  }
  return rows;
}

// The sort is stable, so the last of a row's updates is the one that wins, or that holds the total of all.
Array scatter_by_sorting(const ir::Scatter& op, Array base, Array updates, Array index) {
  const Array order = index.argsort(0);
  const Array keys = gather(index, {order});
  const Array rows = arange(base.builder(), base.size(0));
  const Array end = search_sorted(keys, rows, true);
  const Array is_hit = (gather(pad(keys, 0, 1, 0, -1), {end}) == rows).unsqueeze(1);
  Array sorted = gather(updates, {order});
  if (op.combines) sorted = scan_runs(sorted.widened(), keys, op.kind);
  const Array last = gather(pad(sorted, 0, 1, 0), {end});
  return where(is_hit, op.combines ? Array::binary(step_of(op.kind), base.widened(), last).cast(base.dtype()) : last,
               base);
}

}  // namespace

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

Value scatter_by_gathering(passes::Rewriter& b, Value node) {
  constexpr int64_t kFew = 64;
  if (!scatters_rows(node)) return {};
  const ir::Arrays in = arrays_of(b, node.inputs());
  const bool has_few = std::min(in[0].size(0).range().max, in[1].size(0).range().max) <= kFew;
  return (has_few ? scatter_by_comparing : scatter_by_sorting)(*node.as<ir::Scatter>(), in[0], in[1], in[2]);
}

Value without_wrapping(passes::Rewriter& b, Value node) {
  const auto* scatter = node.as<ir::Scatter>();
  if (scatter != nullptr ? !scatter->wraps : node.op() != ir::Op(ir::Gather{true})) return {};
  ir::Arrays in = arrays_of(b, node.inputs());
  int axis = 0;
  for (Array& index : std::span(in).subspan(scatter != nullptr ? 2 : 1)) {
    index = where(index < 0, index + in[0].size(axis++), index);
  }
  return b.emit(scatter != nullptr ? ir::Op(ir::Scatter{scatter->combines, scatter->kind}) : ir::Gather{},
                values_of(in));
}

}  // namespace lowbeam::writers
