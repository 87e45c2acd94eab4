// Common ways to select and replace elements, built from gather, scatter and concat.
#pragma once

#include "ir/array.h"

namespace lowbeam::ir {

/// `x[indices...]`. The indices broadcast.
Array gather(Array x, const Arrays& indices, bool wraps = false);

/// Returns a copy of `x` after `x[indices...] = updates`. With a `kind`, updates are combined instead, as by `+=`.
/// Indices and updates broadcast.
Array scatter(Array x, const Arrays& indices, Array updates, std::optional<ReduceKind> kind = std::nullopt,
              bool wraps = false);

/// `numpy.take`: the axes of `index` replace `axis`.
Array take(Array x, int axis, Array index, bool wraps = false);

/// The indices with which `gather` and `scatter` act like `torch.gather` and `torch.scatter`: `index` along `axis`, and
/// each element's own index along the other axes.
Arrays indices_along(int axis, Array index);

/// `torch.gather`
inline Array take_along(Array x, int axis, Array index) { return gather(x, indices_along(axis, index)); }

Array flip(Array x, int axis);

/// A negative amount crops.
Array pad(Array x, int axis, Expr before, Expr after, const Term& fill = 0);

/// An upper bound on the length of an axis, for unrolling. No real axis is longer than 2^32.
int64_t longest(Expr length);

/// An inclusive scan along the last axis, in log2(n) steps, where n is the upper bound of the axis's length. `identity`
/// is the identity element of `combine`.
Array running_total(Array x, const Term& identity, const std::function<Array(Array, Array)>& combine);

/// A copy of `x` with `part` in place of a slice.
Array with_slice(Array x, int axis, Expr start, int64_t step, Array part);

/// Extracts sliding windows. `axis` becomes two axes: `count` windows that are `stride` apart, and the `size` elements
/// of each window, which are `dilation` apart.
Array windows(Array x, int axis, Expr count, Expr size, int64_t stride, int64_t dilation = 1);

/// The indices of the true elements of a bool vector, in ascending order. Their number is a data-dependent size.
Array true_positions(Array mask);

/// Builds a `SearchSorted`.
Array search_sorted(Array sorted, Array values, bool right);

/// Up to this length, comparing with every element is quicker than a binary search.
inline constexpr int64_t kMaxLinearSearch = 64;

/// One step of a binary search: `found` grows by `step` where so many more elements come before the value.
Array search_step(const SearchSorted& op, Array sorted, Array values, Array found, const Term& step);

}  // namespace lowbeam::ir
