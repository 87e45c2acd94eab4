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

/// A `dim` argument as an axis. As in PyTorch, a tensor of rank 0 accepts 0 and -1.
int axis_of(int64_t dim, int rank);
/// In the order given. Throws at a repeat.
Axes axes_of(std::span<const int64_t> dims, int rank);
/// In rising order; all axes if `dims` is empty.
Axes reduced_axes(std::span<const int64_t> dims, int rank);

/// Applies `function` with the `dim` as the last axis, and moves that axis of each result back.
Arrays along(Array x, int64_t dim, const std::function<Arrays(Array)>& function);

/// The same for results whose last axis has size 1, and is dropped unless `keeps_axis`. No `dim` means all of them.
Arrays reduce_along(Array x, std::optional<int64_t> dim, bool keeps_axis, const std::function<Arrays(Array)>& function);

/// A number for each of `count` axes, from one for all or one for each.
Axes for_each_axis(const Dims& numbers, int count);

}  // namespace lowbeam::aten
