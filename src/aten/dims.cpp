#include "aten/dims.h"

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

Arrays along(Array x, int64_t dim, const std::function<Arrays(Array)>& function) {
  const int axis = axis_of(dim, x.rank());
  Arrays results = function(x.at_least(1).move_axis(axis, -1));
  for (Array& result : results) result = x.rank() == 0 ? result.reshape({}) : result.move_axis(-1, axis);
  return results;
}

Arrays reduce_along(Array x, std::optional<int64_t> dim, bool keeps_axis,
                    const std::function<Arrays(Array)>& function) {
  Arrays results = dim ? along(x, *dim, function) : function(x.flatten());
  for (Array& result : results) {
    if (!dim) result = result.reshape(Shape(keeps_axis ? x.rank() : 0, 1));
    if (dim && !keeps_axis && x.rank() > 0) result = result.squeeze({axis_of(*dim, x.rank())});
  }
  return results;
}

Axes for_each_axis(const Dims& numbers, int count) {
  /// Far larger than any real window, and small enough that the product of two cannot overflow.
  constexpr int64_t kLargest = 1 << 24;
  if (numbers.size() != 1 && std::ssize(numbers) != count) {
    fail("it needs 1 or {} numbers, not {}", count, numbers.size());
  }
  Axes each;
  for (int axis = 0; axis < count; ++axis) {
    const int64_t number = numbers[numbers.size() == 1 ? 0 : axis];
    if (number < 0 || number > kLargest) fail("a window cannot be described by {}", number);
    each.push_back(static_cast<int>(number));
  }
  return each;
}

}  // namespace lowbeam::aten
