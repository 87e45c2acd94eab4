// PyTorch's conventions for axes and broadcasting, made explicit.
#pragma once

#include <span>
#include <vector>

#include "aten/item.h"

namespace lowbeam::aten {

/// A `dim` argument as an axis. As in PyTorch, a tensor of rank 0 accepts 0 and -1.
int axis_of(int64_t dim, int rank);
/// In the order given. Throws at a repeat.
Axes axes_of(std::span<const int64_t> dims, int rank);
/// In rising order; all axes if `dims` is empty.
Axes reduced_axes(std::span<const int64_t> dims, int rank);

/// The order that moves `count` axes, from `from` on, so that they start at `to`.
Axes moving_order(int rank, int from, int to, int count = 1);

Shape without_axes(const Shape& shape, const Axes& axes);
Shape with_size(Shape shape, int axis, Expr size);
Shape with_new_axis(Shape shape, int axis, Expr size = 1);

/// Sizes that are not provably equal become a requirement; sizes that provably differ are an error.
void require_equal(Builder& b, Expr first, Expr second);
/// `x` with this spelling of its shape.
Value conform(Builder& b, Value x, const Shape& shape);

/// Only a size that is statically 1 broadcasts, which is also what `torch.export` traced.
Shape broadcast_shape(const Shape& first, const Shape& second);
Value broadcast_to(Builder& b, Value x, const Shape& shape);

}  // namespace lowbeam::aten
