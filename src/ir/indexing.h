// The usual ways of picking and replacing elements, in terms of gather, scatter and concat.
#pragma once

#include "ir/array.h"

namespace lowbeam::ir {

/// `x[indices...]`. The indices broadcast.
Array gather(Array x, const Arrays& indices, bool wraps = false);

/// A copy of `x` after `x[indices...] = updates`, or, with a kind, `+=` and the like. Indices and updates broadcast.
Array scatter(Array x, const Arrays& indices, Array updates, std::optional<ReduceKind> kind = std::nullopt,
              bool wraps = false);

/// The shape of `index` takes the place of the axis.
Array take(Array x, int axis, Array index, bool wraps = false);

/// The indices that pick, for each element of `index`, the element at that position along `axis`, and at its own
/// along the others.
Arrays indices_along(int axis, Array index);

/// `torch.gather`
inline Array take_along(Array x, int axis, Array index) { return gather(x, indices_along(axis, index)); }

Array flip(Array x, int axis);

/// A negative amount crops.
Array pad(Array x, int axis, Expr before, Expr after, const Term& fill = 0);

/// Each element combined with all those before it along the last axis, in as many passes as the longest length that
/// is allowed has bits. `nothing` is neutral for `combine`.
Array running_total(Array x, const Term& nothing, const std::function<Array(Array, Array)>& combine);

/// A copy of `x` with `part` in place of a slice.
Array with_slice(Array x, int axis, Expr start, int64_t step, Array part);

/// The axis becomes two: `count` windows, `stride` apart, and the `size` elements of each, `dilation` apart.
Array windows(Array x, int axis, Expr count, Expr size, int64_t stride, int64_t dilation = 1);

/// The rising positions at which a vector of bools is true. Their number is a size that depends on the data.
Array true_positions(Array mask);

/// For each value along the last axis, how many elements of `sorted` are below it, or, if `right`, not above it.
/// `sorted` is a vector, or has the leading axes of `values`.
Array search_sorted(Array sorted, Array values, bool right);

}  // namespace lowbeam::ir
