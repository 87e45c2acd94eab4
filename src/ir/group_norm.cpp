#include "ir/high_level.h"

namespace lowbeam::ir {
namespace {

Array for_each_channel(Array of_groups, Array x) {
  const Shape grouped = with_size(of_groups.shape(), 2, sym::floor_div(x.size(1), of_groups.size(1)));
  return of_groups.broadcast(grouped).reshape({x.size(0), x.size(1)}).with_trailing_axes(x.rank() - 2);
}

}  // namespace

// Averages each channel first and each group second, which works equally well in any memory layout.
std::pair<Array, Array> group_statistics(Array x, Expr groups) {
  const auto by_group = [&](Array values) {
    const Array of_channels = values.mean(axes_between(2, x.rank()));
    if (groups == x.size(1)) return of_channels.reshape({x.size(0), groups, 1});
    return of_channels.reshape({x.size(0), groups, sym::floor_div(x.size(1), groups)}).mean({2});
  };
  const Array mean = by_group(x);
  const Array centered = x - for_each_channel(mean, x);
  return {mean, by_group(centered * centered)};
}

// The mean may be far larger than the deviation, so it is subtracted first.
Array standardized(Array x, Array mean, Array variance, double epsilon, const std::optional<Array>& scale,
                   const std::optional<Array>& bias) {
  const auto per_channel = [&](Array vector) { return vector.cast(x.dtype()).with_trailing_axes(x.rank() - 2); };
  Array factor = 1 / sqrt(variance + epsilon);
  if (scale) factor = factor * per_channel(*scale);
  // `x - mean` would be the node that the variance reads, which an engine would then have to store.
  const Array scaled = (x + -mean) * factor;
  return bias ? scaled + per_channel(*bias) : scaled;
}

Array define(const GroupNorm& op, const Arrays& in) {
  const auto optional = [&](size_t i) { return i < in.size() ? std::optional(in[i]) : std::nullopt; };
  const Array x = in[0].widened();
  const auto [mean, variance] = group_statistics(x, op.groups);
  return standardized(x, for_each_channel(mean, x), for_each_channel(variance, x), op.epsilon, optional(1), optional(2))
      .cast(in[0].dtype());
}

}  // namespace lowbeam::ir
