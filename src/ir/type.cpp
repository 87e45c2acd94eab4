#include "ir/type.h"

#include <algorithm>
#include <numeric>

#include "base/text.h"

namespace lowbeam::ir {

std::string Type::str() const { return std::string(name_of(dtype)) + shape_str(shape); }

std::string shape_str(const Shape& shape) {
  return "[" + join(shape, [](Expr size) { return size.str(); }) + "]";
}

bool is_static(const Shape& shape) { return std::ranges::all_of(shape, &Expr::is_constant); }

std::vector<int64_t> static_sizes(const Shape& shape) {
  std::vector<int64_t> sizes(shape.size());
  std::ranges::transform(shape, sizes.begin(), &Expr::constant_term);
  return sizes;
}

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Shape padded(const Shape& shape, int rank) {
  return joined(Shape(std::max<int64_t>(rank - std::ssize(shape), 0), 1), shape);
}

Axes all_axes(int rank) {
  Axes axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Axes inverse_of(const Axes& order) {
  Axes inverse(order.size());
  for (int axis = 0; axis < std::ssize(order); ++axis) inverse[order[axis]] = axis;
  return inverse;
}

}  // namespace lowbeam::ir
