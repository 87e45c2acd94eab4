#include "ir/indexing.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "ir/high_level.h"

namespace lowbeam::ir {
namespace {

std::vector<Value> as_indices(Arrays indices) {
  for (Array& index : indices) {
    if (is_float(index.dtype())) fail("an index must be an integer, not {}", name_of(index.dtype()));
    index = index.cast(DType::kI64);
  }
  return values_of(broadcast_together(indices));
}

/// Written so that NaN counts as the greatest.
Array comes_before(const SearchSorted& op, Array element, Array value) {
  return op.right ? ~(element > value) : ~(element >= value);
}

}  // namespace

Array gather(Array x, const Arrays& indices, bool wraps) {
  return x.sibling(x.builder().gather(x, as_indices(indices), wraps));
}

Array scatter(Array x, const Arrays& indices, Array updates, std::optional<ReduceKind> kind, bool wraps) {
  const int kept = x.rank() - static_cast<int>(indices.size());
  if (kept < 0 || indices.empty()) fail("there must be from 1 to {} indices", x.rank());
  std::vector<Value> inputs = as_indices(indices);
  const Shape shape = joined(inputs.front().shape(), trailing(x.shape(), kept));
  inputs.insert(inputs.begin(), {x, updates.broadcast(shape)});
  if (kind && x.dtype() == DType::kBool) {
    kind = kind == ReduceKind::kSum || kind == ReduceKind::kMax ? ReduceKind::kMax : ReduceKind::kMin;
  }
  return x.sibling(x.builder().emit(Scatter{kind.has_value(), kind.value_or(ReduceKind::kSum), wraps}, inputs));
}

Array take(Array x, int axis, Array index, bool wraps) {
  axis = x.normalize_axis(axis);
  const Array picked = gather(x.move_axis(axis, 0), {index}, wraps);
  return picked.permute(moving_order(picked.rank(), 0, axis, index.rank()));
}

Arrays indices_along(int axis, Array index) {
  Arrays indices;
  for (const int other : all_axes(index.rank())) indices.push_back(index.positions(other));
  indices[index.normalize_axis(axis)] = index;
  return indices;
}

Array flip(Array x, int axis) {
  const Expr size = x.size(axis);
  return size == 1 ? x : take(x, axis, (size - 1) - arange(x.builder(), size));
}

Array pad(Array x, int axis, Expr before, Expr after, const Term& fill) {
  axis = x.normalize_axis(axis);
  if (before == 0 && after == 0) return x;
  const auto border = [&](Expr amount) {
    return fill.to_array(x).broadcast(with_size(x.shape(), axis, sym::max(amount, 0)));
  };
  const Array grown = concat({border(before), x, border(after)}, axis);
  return grown.slice(axis, sym::max(-before, 0), x.size(axis) + before + after);
}

int64_t longest(Expr length) { return std::min(length.range().max, int64_t{1} << 32); }

// Shifts by padding. IREE would fuse a chain of gathers into one expression of exponential size.
Array running_total(Array x, const Term& identity, const std::function<Array(Array, Array)>& combine) {
  const Expr length = x.size(-1);
  for (int64_t step = 1; step < longest(length); step *= 2) {
    x = combine(pad(x, -1, sym::min(step, length), 0, identity).slice(-1, 0, length), x);
  }
  return x;
}

Array with_slice(Array x, int axis, Expr start, int64_t step, Array part) {
  const Expr length = part.size(axis);
  if (step == 1) {
    return concat({x.slice(axis, 0, start), part, x.slice(axis, start + length, x.size(axis) - start - length)}, axis);
  }
  const Array index = start + arange(x.builder(), length) * step;
  return scatter(x.move_axis(axis, 0), {index}, part.move_axis(axis, 0)).move_axis(0, axis);
}

Array windows(Array x, int axis, Expr count, Expr size, int64_t stride, int64_t dilation) {
  Builder& b = x.builder();
  if (size == stride && dilation == 1) return x.slice(axis, 0, count * size).regroup(axis, 1, {count, size});
  return take(x, axis, arange(b, count).unsqueeze(1) * stride + arange(b, size) * dilation);
}

Array true_positions(Array mask) {
  const Array count = mask.cast(DType::kI64).sum({0}).reshape({});
  return mask.argsort(0, true, mask.builder().data_size(count, {0, mask.size(0).range().max}));
}

Array search_sorted(Array sorted, Array values, bool right) {
  Builder& b = sorted.builder();
  if (sorted.rank() > 1 && sorted.rank() == values.rank()) {
    sorted = sorted.conformed(with_size(values.shape(), values.rank() - 1, sorted.size(-1)));
  }
  return {b, b.emit(SearchSorted{right}, {sorted, values})};
}

Array search_step(const SearchSorted& op, Array sorted, Array values, Array found, const Term& step) {
  const Array next = minimum(found + step, sorted.size(-1));
  sorted = pad(sorted, -1, 1, 0);  // makes an index equal to a count, and an empty sequence indexable
  const Array last = sorted.rank() == 1 ? gather(sorted, {next}) : take_along(sorted, -1, next);
  return where(comes_before(op, last, values), next, found);
}

Array define(const SearchSorted& op, const Arrays& in) {
  const Array sorted = in[0];
  const Array values = in[1];
  if (longest(sorted.size(-1)) <= kMaxLinearSearch) {
    return comes_before(op, sorted.unsqueeze(-2), values.unsqueeze(-1)).cast(DType::kI64).sum({-1}).squeeze({-1});
  }
  Array found = values.cast(DType::kI64).filled(0);
  for (auto step = std::bit_floor<uint64_t>(longest(sorted.size(-1))); step > 0; step /= 2) {
    found = search_step(op, sorted, values, found, step);
  }
  return found;
}

}  // namespace lowbeam::ir
