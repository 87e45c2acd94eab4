#include "ir/sliding.h"

#include "ir/indexing.h"

namespace lowbeam::ir {

// im2col: every patch is materialized, and multiplied by the weights of its group.
Array convolve(const Convolution& op, const Arrays& operands) {
  const Sliding& window = op.window;
  const Array weight = operands[1];
  const int spatial = weight.rank() - 2;
  Array x = operands[0];
  Shape counts(spatial);
  for (int i = spatial - 1; i >= 0; --i) {
    counts[i] = window.count(i, x.size(2 + i), weight.size(2 + i));
    x = windows(pad(x, 2 + i, window.before[i], window.after[i]), 2 + i, counts[i], weight.size(2 + i),
                window.stride[i], window.dilation[i]);
  }
  Axes order = {0, 1};
  for (const int first : {3, 2}) {
    for (int i = 0; i < spatial; ++i) order.push_back(first + 2 * i);
  }
  const Expr depth = sym::product(trailing(weight.shape(), spatial + 1));
  const Array patches = x.permute(order).reshape({x.size(0), op.groups, depth, sym::product(counts)});
  const Array filters = weight.reshape({op.groups, sym::floor_div(weight.size(0), op.groups), depth});
  const Array result =
      matmul(filters, patches, compute_type(x.dtype())).reshape(joined({x.size(0), weight.size(0)}, counts));
  return operands.size() == 2 ? result : result + operands[2].cast(result.dtype()).with_trailing_axes(spatial);
}

Array multiply_patches(const PatchMatMul& op, Array x, Array weight) {
  const Shape filter = joined(Shape(op.size.begin(), op.size.end()), {sym::floor_div(x.size(-1), op.groups)});
  const Array filters = weight.transpose().merge(0, 2).regroup(1, 1, filter);
  return convolve({op.window, op.groups}, {x.move_axis(-1, 1), filters.move_axis(-1, 1)}).move_axis(1, -1);
}

// Pools one axis at a time, so the cost is the sum of the window's sizes rather than their product.
Array pool(const Pool& op, Array x) {
  /// A window of up to this size becomes an elementwise formula of slices.
  constexpr int kMaxSlices = 16;
  const Sliding& window = op.window;
  x = x.cast(compute_type(x.dtype()));
  const Array identity = x.sibling(x.builder().constant(identity_element(op.kind, x.dtype())));
  for (const int axis : all_axes(x.rank())) {
    const int size = op.size[axis];
    const Expr count = window.count(axis, x.size(axis), size);
    const Array whole = pad(x, axis, window.before[axis], window.after[axis], identity);
    if (size > kMaxSlices) {
      const Array each = windows(whole, axis, count, size, window.stride[axis], window.dilation[axis]);
      x = each.reduce(op.kind, {axis + 1}).squeeze({axis + 1});
      continue;
    }
    for (int64_t tap = 0; tap < size; ++tap) {
      const Array part = whole.slice(axis, tap * window.dilation[axis], count, window.stride[axis]);
      x = tap == 0 ? part : Array::binary(step_of(op.kind), x, part);
    }
  }
  return x;
}

}  // namespace lowbeam::ir
