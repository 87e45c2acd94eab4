#include "ir/shapes.h"

#include <algorithm>

#include "base/error.h"

namespace lowbeam::ir {

Axes moving_order(int rank, int from, int to, int count) {
  Axes order = all_axes(rank);
  const auto first = order.begin();
  if (to < from) std::rotate(first + to, first + from, first + from + count);
  if (to > from) std::rotate(first + from, first + from + count, first + to + count);
  return order;
}

Axes axes_between(int first, int end) {
  Axes axes;
  for (int axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

Shape without_axes(const Shape& shape, const Axes& axes) {
  Shape kept;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (std::ranges::count(axes, axis) == 0) kept.push_back(shape[axis]);
  }
  return kept;
}

Shape with_size(Shape shape, int axis, Expr size) {
  shape.at(axis) = size;
  return shape;
}

Shape with_new_axis(Shape shape, int axis, Expr size) {
  shape.insert(shape.begin() + axis, size);
  return shape;
}

Shape spliced(const Shape& shape, int first, int count, const Shape& sizes) {
  if (first + count > std::ssize(shape)) fail("a tensor of shape {} has too few axes", shape_str(shape));
  return joined(joined({shape.begin(), shape.begin() + first}, sizes), {shape.begin() + first + count, shape.end()});
}

void require_equal(Builder& b, Expr first, Expr second) {
  const Expr equal = sym::equal(first, second);
  if (equal == 0) fail("the sizes {} and {} must be equal", first.str(), second.str());
  b.require(equal);
}

Value conform(Builder& b, Value x, const Shape& shape) {
  if (x.shape().size() != shape.size()) {
    fail("a tensor of shape {} must have shape {}", shape_str(x.shape()), shape_str(shape));
  }
  for (int axis = 0; axis < x.rank(); ++axis) require_equal(b, x.size(axis), shape[axis]);
  return b.reshape(x, shape);
}

Shape broadcast_shape(const Shape& first, const Shape& second) {
  const int rank = static_cast<int>(std::max(first.size(), second.size()));
  Shape shape = padded(first, rank);
  const Shape other = padded(second, rank);
  for (int axis = 0; axis < rank; ++axis) {
    if (shape[axis] == 1) shape[axis] = other[axis];
  }
  return shape;
}

Value broadcast_to(Builder& b, Value x, const Shape& shape) {
  if (x.rank() > std::ssize(shape)) {
    fail("{} cannot be broadcast to {}", shape_str(x.shape()), shape_str(shape));
  }
  Shape spelled = trailing(shape, x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.size(axis) == 1) spelled[axis] = 1;
  }
  return b.broadcast(conform(b, x, spelled), shape);
}

}  // namespace lowbeam::ir
