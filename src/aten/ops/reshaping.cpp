// Operators that rearrange or repeat a tensor's elements. Values have no strides, so no view is ever illegal.
#include <algorithm>

#include "aten/dims.h"
#include "aten/ops/families.h"

namespace lowbeam::aten {
namespace {

/// Infers the size given as -1, if there is one, so that `shape` has `count` elements.
Shape completed(Shape shape, Expr count) {
  const auto open = std::ranges::find(shape, Expr(-1));
  if (open == shape.end()) return shape;
  *open = 1;
  *open = sym::floor_div(count, sym::product(shape));
  return shape;
}

Value view(Builder& b, Value x, const Shape& shape) { return b.reshape(x, completed(shape, sym::product(x.shape()))); }

/// Replaces the axes from `first` to `last` by others with as many elements.
Value regroup(Builder& b, Value x, int first, int last, const Shape& sizes) {
  const Shape shape = ir::padded(x.shape(), 1);
  if (first > last) fail("its first dim comes after its last");
  const Shape middle = completed(sizes, sym::product(Shape(shape.begin() + first, shape.begin() + last + 1)));
  return b.reshape(x, ir::joined(ir::joined(Shape(shape.begin(), shape.begin() + first), middle),
                                 Shape(shape.begin() + last + 1, shape.end())));
}

Value expand(Builder& b, Value x, Shape shape) {
  const Shape own = ir::padded(x.shape(), static_cast<int>(shape.size()));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == -1) shape[axis] = own[axis];
  }
  return broadcast_to(b, x, shape);
}

/// Tracing assumed that no dynamic size is 1. The rank of the result depends on that, so it becomes a requirement.
Value squeeze(Builder& b, Value x, Axes axes) {
  for (const int axis : axes) {
    if (x.size(axis) != 1) b.require(1 - sym::equal(x.size(axis), 1));
  }
  std::erase_if(axes, [&](int axis) { return x.size(axis) != 1; });
  return b.reshape(x, without_axes(x.shape(), axes));
}

Value transpose(Builder& b, Value x, int64_t first, int64_t second) {
  return x.rank() == 0 ? x : b.transpose(x, axis_of(first, x.rank()), axis_of(second, x.rank()));
}

Value move_axes(Builder& b, Value x, const Axes& sources, const Axes& destinations) {
  if (sources.size() != destinations.size()) fail("it needs one destination for each source");
  Axes staying = ir::all_axes(x.rank());
  std::erase_if(staying, [&](int axis) { return std::ranges::count(sources, axis) != 0; });
  Axes order;
  auto next = staying.begin();
  for (const int axis : ir::all_axes(x.rank())) {
    const auto moved = std::ranges::find(destinations, axis);
    order.push_back(moved == destinations.end() ? *next++ : sources[moved - destinations.begin()]);
  }
  return b.permute(x, order);
}

void define_shapes(Operators& ops) {
  ops.define_view("view | _unsafe_view (self, size)",
                  [](Builder& b, Value x, const Shape& shape) { return view(b, x, shape); });
  ops.define("reshape(self, shape)", Sharing::kViewOrCopy,
             [](Builder& b, Value x, const Shape& shape) { return view(b, x, shape); });
  ops.define("ravel(self)", Sharing::kViewOrCopy, [](Array x) { return x.flatten(); });
  ops.define_view("_reshape_alias(self, size, stride)",
                  [](Array x, const Shape& shape, Ignored) { return x.reshape(shape); });
  ops.define("view_as | reshape_as (self, other)", Sharing::kViewOrCopy,
             [](Builder& b, Value x, Value other) { return b.reshape(x, other.shape()); });
  ops.define("flatten.using_ints(self, start_dim=0, end_dim=-1)", Sharing::kViewOrCopy,
             [](Builder& b, Value x, int64_t first, int64_t last) {
               return regroup(b, x, axis_of(first, x.rank()), axis_of(last, x.rank()), {-1});
             });
  ops.define_view("unflatten.int(self, dim, sizes)", [](Builder& b, Value x, int64_t dim, const Shape& sizes) {
    return regroup(b, x, axis_of(dim, x.rank()), axis_of(dim, x.rank()), sizes);
  });

  ops.define_view("unsqueeze(self, dim)", [](Builder& b, Value x, int64_t dim) {
    return b.reshape(x, with_new_axis(x.shape(), axis_of(dim, x.rank() + 1)));
  });
  ops.define_view("squeeze(self)", [](Builder& b, Value x) { return squeeze(b, x, ir::all_axes(x.rank())); });
  ops.define_view("squeeze.dim | squeeze.dims (self, dim)",
                  [](Builder& b, Value x, const Dims& dims) { return squeeze(b, x, axes_of(dims, x.rank())); });

  ops.define_view("expand(self, size, implicit=False)",
                  [](Builder& b, Value x, const Shape& shape, Ignored) { return expand(b, x, shape); });
  ops.define_view("broadcast_to(self, size)",
                  [](Builder& b, Value x, const Shape& shape) { return expand(b, x, shape); });
  ops.define_view("expand_as(self, other)",
                  [](Builder& b, Value x, Value other) { return broadcast_to(b, x, other.shape()); });
}

void define_orders(Operators& ops) {
  ops.define_view("permute(self, dims)",
                  [](Builder& b, Value x, const Dims& dims) { return b.permute(x, axes_of(dims, x.rank())); });
  ops.define_view("transpose.int | swapdims (self, dim0, dim1)",
                  [](Builder& b, Value x, int64_t i, int64_t j) { return transpose(b, x, i, j); });
  ops.define_view("swapaxes(self, axis0, axis1)",
                  [](Builder& b, Value x, int64_t i, int64_t j) { return transpose(b, x, i, j); });
  ops.define_view("mT | mH | adjoint | matrix_H (self)", [](Builder& b, Value x) { return transpose(b, x, -2, -1); });
  ops.define_view("t | numpy_T (self)", [](Builder& b, Value x) {
    const Axes axes = ir::all_axes(x.rank());
    return b.permute(x, Axes(axes.rbegin(), axes.rend()));
  });
  ops.define_view("movedim.int | movedim.intlist | moveaxis.int | moveaxis.intlist (self, source, destination)",
                  [](Builder& b, Value x, const Dims& from, const Dims& to) {
                    return move_axes(b, x, axes_of(from, x.rank()), axes_of(to, x.rank()));
                  });
}

}  // namespace

void define_reshaping(Operators& ops) {
  define_shapes(ops);
  define_orders(ops);
}

}  // namespace lowbeam::aten
