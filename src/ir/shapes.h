// Helpers that edit shapes, and that make NumPy's broadcasting explicit.
#pragma once

#include "ir/builder.h"

namespace lowbeam::ir {

/// The permutation that moves the `count` axes starting at `from` so that they start at `to`.
Axes moving_order(int rank, int from, int to, int count = 1);

/// The order that turns [N, C, spatial...] into [N, spatial..., C].
inline Axes to_channels_last(int rank) { return moving_order(rank, 1, rank - 1); }

/// `first`, ..., `end - 1`
Axes axes_between(int first, int end);

Shape without_axes(const Shape& shape, const Axes& axes);
Shape with_size(Shape shape, int axis, Expr size);
Shape with_new_axis(Shape shape, int axis, Expr size = 1);

/// `shape` with the `count` axes starting at `first` replaced by `sizes`.
Shape spliced(const Shape& shape, int first, int count, const Shape& sizes);

/// Adds a requirement unless the sizes are provably equal. Throws if they provably differ.
void require_equal(Builder& b, Expr first, Expr second);

/// Requires the sizes of `x` to equal `shape`, and reshapes it so that its type has exactly those expressions.
Value conform(Builder& b, Value x, const Shape& shape);

/// Only a size that is statically 1 broadcasts, which is also what `torch.export` traced.
Shape broadcast_shape(const Shape& first, const Shape& second);
Value broadcast_to(Builder& b, Value x, const Shape& shape);

}  // namespace lowbeam::ir
