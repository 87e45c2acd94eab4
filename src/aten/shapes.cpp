#include "aten/shapes.h"

#include <algorithm>

#include "base/error.h"

namespace lowbeam::aten {

int axis_of(int64_t dim, int rank) {
  const int count = std::max(rank, 1);
  if (dim < -count || dim >= count) fail("dim {} is out of range for a tensor of rank {}", dim, rank);
  return static_cast<int>(dim < 0 ? dim + count : dim);
}

Axes axes_of(std::span<const int64_t> dims, int rank) {
  Axes axes;
  for (const int64_t dim : dims) {
    const int axis = axis_of(dim, rank);
    if (std::ranges::count(axes, axis) != 0) fail("dim {} is given twice", dim);
    if (rank > 0) axes.push_back(axis);
  }
  return axes;
}

Axes reduced_axes(std::span<const int64_t> dims, int rank) {
  Axes axes = dims.empty() ? ir::all_axes(rank) : axes_of(dims, rank);
  std::ranges::sort(axes);
  return axes;
}

Axes moving_order(int rank, int from, int to, int count) {
  Axes order = ir::all_axes(rank);
  const auto first = order.begin();
  if (to < from) std::rotate(first + to, first + from, first + from + count);
  if (to > from) std::rotate(first + from, first + from + count, first + to + count);
  return order;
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

void require_equal(Builder& b, Expr first, Expr second) {
  const Expr equal = sym::equal(first, second);
  if (equal == 0) fail("the sizes {} and {} must be equal", first.str(), second.str());
  b.require(equal);
}

Value conform(Builder& b, Value x, const Shape& shape) {
  if (x.shape().size() != shape.size()) {
    fail("a tensor of shape {} must have shape {}", ir::shape_str(x.shape()), ir::shape_str(shape));
  }
  for (int axis = 0; axis < x.rank(); ++axis) require_equal(b, x.size(axis), shape[axis]);
  return b.reshape(x, shape);
}

Shape broadcast_shape(const Shape& first, const Shape& second) {
  const int rank = static_cast<int>(std::max(first.size(), second.size()));
  Shape shape = ir::padded(first, rank);
  const Shape other = ir::padded(second, rank);
  for (int axis = 0; axis < rank; ++axis) {
    if (shape[axis] == 1) shape[axis] = other[axis];
  }
  return shape;
}

Value broadcast_to(Builder& b, Value x, const Shape& shape) {
  if (x.rank() > std::ssize(shape)) {
    fail("{} cannot be broadcast to {}", ir::shape_str(x.shape()), ir::shape_str(shape));
  }
  Shape spelled = ir::trailing(shape, x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.size(axis) == 1) spelled[axis] = 1;
  }
  return b.broadcast(conform(b, x, spelled), shape);
}

}  // namespace lowbeam::aten
