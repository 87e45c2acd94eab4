// Shapes that differ in an axis or two, and NumPy's broadcasting made explicit.
#pragma once

#include "ir/builder.h"

namespace lowbeam::ir {

/// The order that moves `count` axes, from `from` on, so that they start at `to`.
Axes moving_order(int rank, int from, int to, int count = 1);

/// `first`, ..., `end - 1`
Axes axes_between(int first, int end);

Shape without_axes(const Shape& shape, const Axes& axes);
Shape with_size(Shape shape, int axis, Expr size);
Shape with_new_axis(Shape shape, int axis, Expr size = 1);

/// `shape` with its `count` axes from `first` on replaced by `sizes`.
Shape spliced(const Shape& shape, int first, int count, const Shape& sizes);

/// Sizes that are not provably equal become a requirement; sizes that provably differ are an error.
void require_equal(Builder& b, Expr first, Expr second);

/// `x` with this spelling of its shape.
Value conform(Builder& b, Value x, const Shape& shape);

/// Only a size that is statically 1 broadcasts, which is also what `torch.export` traced.
Shape broadcast_shape(const Shape& first, const Shape& second);
Value broadcast_to(Builder& b, Value x, const Shape& shape);

}  // namespace lowbeam::ir
