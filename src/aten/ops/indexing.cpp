// NumPy's advanced indexing, and the other ways to pick elements by a tensor.
#include <algorithm>

#include "aten/dims.h"
#include "aten/ops/families.h"
#include "ir/indexing.h"

namespace lowbeam::aten {
namespace {

using Indices = std::vector<MaybeArray>;

bool is_mask(const MaybeArray& index) {
  return index && (index->dtype() == DType::kBool || index->dtype() == DType::kU8);
}

/// Converts flat indices into one index per axis of `shape`, like `numpy.unravel_index`.
Arrays coordinates(Array flat, const Shape& shape) {
  Arrays each(shape.size());
  for (size_t axis = shape.size(); axis-- > 1;) {
    each[axis] = flat % sym::max(shape[axis], 1);
    flat = flat / sym::max(shape[axis], 1);
  }
  if (!each.empty()) each[0] = flat;
  return each;
}

Array true_positions_of(Array mask) { return true_positions(mask.cast(DType::kBool).flatten()); }

Array nonzero_rows(Array flat, const Shape& shape) {
  return shape.empty() ? flat.unsqueeze(1).slice(1, 0, 0) : stack(coordinates(flat, shape), 1);
}

/// Advanced indexing, on a tensor whose indexed axes are moved to the front. As in NumPy, the axes of the indices
/// replace the indexed axes in the result if those were adjacent, and otherwise come first.
class Selection {
 public:
  Selection(Array x, const Indices& indices) : shape_(x.shape()) {
    int axis = 0;
    for (MaybeArray index : indices) {
      if (is_mask(index)) {  // the axes that it covers become one
        const Array mask = index.value();
        x = x.conformed(ir::spliced(x.shape(), axis, mask.rank(), mask.shape())).merge(axis, mask.rank());
        index = true_positions_of(mask);
      }
      if (index) order_.push_back(axis), indices_.push_back(*index);
      ++axis;
    }
    if (axis > x.rank() || order_.empty()) fail("it needs from 1 to {} indices", x.rank());
    indices_ = broadcast_together(indices_);
    result_axis_ = order_.back() - order_.front() + 1 == std::ssize(order_) ? order_.front() : 0;
    for (const int other : ir::all_axes(x.rank())) {
      if (std::ranges::count(order_, other) == 0) order_.push_back(other);
    }
    table_ = x.permute(order_);
  }

  Array read(bool wraps) const {
    const Array picked = gather(table_, indices_, wraps);
    return picked.permute(moving_order(picked.rank(), 0, result_axis_, indices_[0].rank()));
  }

  Array written(Array values, bool accumulates) const {
    const Shape shape = read(true).shape();
    const int surplus = std::max(values.rank() - static_cast<int>(shape.size()), 0);
    const Array given = values.squeeze(ir::all_axes(surplus)).broadcast(shape);
    const Array updates = given.permute(moving_order(given.rank(), result_axis_, 0, indices_[0].rank()));
    const std::optional<ReduceKind> kind = accumulates ? std::optional(ReduceKind::kSum) : std::nullopt;
    return scatter(table_, indices_, updates, kind, true).permute(ir::inverse_of(order_)).reshape(shape_);
  }

 private:
  Shape shape_;
  Array table_;
  Arrays indices_;
  Axes order_;
  int result_axis_ = 0;
};

Array index_put(Array x, const Indices& indices, Array values, bool accumulates) {
  values = values.cast(x.dtype());
  const auto is_given = [](const MaybeArray& index) { return index.has_value(); };
  const auto mask = std::ranges::find_if(indices, is_mask);
  if (mask == indices.end() || std::ranges::count_if(indices, is_given) > 1 || values.count() != 1 || accumulates) {
    return Selection(x, indices).written(values, accumulates);
  }
  // Assigning a single value under a mask is a select, which needs no data-dependent size.
  const Array chosen = mask->value().cast(DType::kBool);
  const int rest = x.rank() - chosen.rank() - static_cast<int>(mask - indices.begin());
  return where(chosen.with_trailing_axes(std::max(rest, 0)), values.reshape({}), x);
}

void define_by_mask(Operators& ops) {
  ops.define("nonzero | argwhere (self)", [](Array x) { return nonzero_rows(true_positions_of(x), x.shape()); });
  const auto as_tuple = [](Array x) { return coordinates(true_positions_of(x), x.at_least(1).shape()); };
  ops.define("nonzero_numpy(self)", as_tuple);
  ops.define("where(condition)", as_tuple);
  ops.define("nonzero_static(self, size, fill_value=-1)", [](Array x, Expr size, int64_t fill) {
    const Array mask = x.cast(DType::kBool).flatten();
    const Expr found = sym::min(size, mask.size(0));
    const Array positions = mask.argsort(0, true, found);
    return pad(where(take(mask, 0, positions).unsqueeze(1), nonzero_rows(positions, x.shape()), fill), 0, 0,
               size - found, fill);
  });
  ops.define("masked_select(self, mask)", [](Array x, Array mask) {
    const Arrays both = ir::broadcast_together({x, mask});
    return take(both[0].flatten(), 0, true_positions_of(both[1]));
  });
  ops.define("masked_scatter(self, mask, source)", [](Array x, Array mask, Array source) {
    const Array chosen = ir::broadcast_together({x, mask.cast(DType::kBool)})[1];
    const Array ordinal = chosen.flatten().cast(DType::kI64).scan(ReduceKind::kSum, 0).reshape(chosen.shape());
    return where(chosen, take(pad(source.flatten(), 0, 1, 0), 0, ordinal), x);
  });
}

}  // namespace

void define_indexing(Operators& ops) {
  define_by_mask(ops);
  ops.define("index.Tensor | _unsafe_index.Tensor (self, indices)", [](Array x, const Indices& indices) {
    return std::ranges::count(indices, false, &MaybeArray::has_value) == std::ssize(indices)
               ? x
               : Selection(x, indices).read(true);
  });
  ops.define(
      "index_put | _unsafe_index_put (self, indices, values, accumulate=False)",
      [](Array x, const Indices& indices, Array values, bool adds) { return index_put(x, indices, values, adds); });
  ops.define("index_select(self, dim, index)", [](Array x, int64_t dim, Array index) {
    return take(x.at_least(1), axis_of(dim, x.rank()), x.rank() == 0 ? index.reshape({}) : index.flatten());
  });
  ops.define("gather(self, dim, index, sparse_grad=False)", [](Array x, int64_t dim, Array index, Ignored) {
    if (index.count() == 0) return index.cast(x.dtype());
    return take_along(x.at_least(1), axis_of(dim, x.rank()), index.at_least(1)).reshape(index.shape());
  });
  ops.define("take(self, index)", [](Array x, Array index) { return take(x.flatten(), 0, index, true); });
  ops.define("take_along_dim(self, indices, dim=None)", [](Array x, Array index, std::optional<int64_t> dim) {
    if (!dim) return take(x.flatten(), 0, index.flatten());
    const int axis = axis_of(*dim, x.rank());
    x = x.at_least(1);
    const Shape shape = broadcast_shape(with_size(x.shape(), axis, 1), with_size(index.at_least(1).shape(), axis, 1));
    return gather(x.broadcast(with_size(shape, axis, x.size(axis))),
                  indices_along(axis, index.broadcast(with_size(shape, axis, index.at_least(1).size(axis)))), true);
  });
  ops.define("flip(self, dims)", [](Array x, const Dims& dims) {
    for (const int axis : axes_of(dims, x.rank())) x = flip(x, axis);
    return x;
  });
  ops.define("flipud(self)", [](Array x) { return flip(x, 0); });
  ops.define("fliplr(self)", [](Array x) { return flip(x, 1); });
  ops.define("rot90(self, k=1, dims=[0, 1])", [](Array x, int64_t turns, const Dims& dims) {
    const Axes plane = axes_of(dims, x.rank());
    if (plane.size() != 2) fail("it needs two dims");
    for (int64_t left = turns & 3; left > 0; --left) x = flip(x, plane[1]).transpose(plane[0], plane[1]);
    return x;
  });
}

}  // namespace lowbeam::aten
