#pragma once

#include <string>
#include <vector>

#include "base/dtype.h"
#include "sym/expr.h"

namespace lowbeam::ir {

using sym::Expr;
using Shape = std::vector<Expr>;
using Axes = std::vector<int>;

/// The type of a value. It has no strides, because backends choose the memory layout.
struct Type {
  DType dtype = DType::kF32;
  Shape shape;

  /// "float32[batch, 768]"
  std::string str() const;
  Expr size_in_bytes() const { return sym::product(shape) * size_of(dtype); }
  bool operator==(const Type&) const = default;
};

std::string shape_str(const Shape& shape);
bool is_static(const Shape& shape);
/// The sizes of a static shape.
std::vector<int64_t> static_sizes(const Shape& shape);

/// `leading` drops the last `count` axes, and `trailing` keeps only those.
inline Shape leading(const Shape& shape, int count) { return {shape.begin(), shape.end() - count}; }
inline Shape trailing(const Shape& shape, int count) { return {shape.end() - count, shape.end()}; }
Shape joined(Shape front, const Shape& back);
/// Prepends sizes of 1 until `shape` has at least this rank.
Shape padded(const Shape& shape, int rank);

/// 0, 1, ..., rank - 1
Axes all_axes(int rank);
Axes inverse_of(const Axes& order);

/// Element `i` of the result is element `order[i]` of `items`.
template <class T>
std::vector<T> permuted(const std::vector<T>& items, const Axes& order) {
  std::vector<T> result;
  result.reserve(order.size());
  for (const int axis : order) result.push_back(items[axis]);
  return result;
}

}  // namespace lowbeam::ir
