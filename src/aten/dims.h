// PyTorch's conventions for `dim` arguments.
#pragma once

#include <span>
#include <vector>

#include "aten/item.h"

namespace lowbeam::aten {

using ir::broadcast_shape;
using ir::moving_order;
using ir::with_new_axis;
using ir::with_size;
using ir::without_axes;

/// Converts a `dim` argument to a non-negative axis. As in PyTorch, a tensor of rank 0 accepts 0 and -1.
int axis_of(int64_t dim, int rank);
/// Converts each of `dims`, keeping their order. Throws if an axis is repeated.
Axes axes_of(std::span<const int64_t> dims, int rank);
/// The axes that a reduction over `dims` covers, in ascending order. An empty list means all axes.
Axes reduced_axes(std::span<const int64_t> dims, int rank);

/// Moves axis `dim` to the end, applies `function`, and moves the last axis of each result back.
Arrays along(Array x, int64_t dim, const std::function<Arrays(Array)>& function);

/// Like `along`, for a `function` that reduces the last axis to size 1. That axis is dropped unless `keeps_axis`.
/// Without a `dim`, `x` is flattened first.
Arrays reduce_along(Array x, std::optional<int64_t> dim, bool keeps_axis, const std::function<Arrays(Array)>& function);

/// Expands an argument such as `stride`, which has one number or one per axis, to `count` numbers.
Axes for_each_axis(const Dims& numbers, int count);

}  // namespace lowbeam::aten
