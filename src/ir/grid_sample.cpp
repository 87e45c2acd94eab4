#include "ir/cubic.h"
#include "ir/high_level.h"
#include "ir/indexing.h"

namespace lowbeam::ir {
namespace {

/// An input position that a sample reads along one axis, and its interpolation weight.
struct GridTap {
  Array position;
  Array weight;
};

Array apply_padding_mode(Array position, Expr length, const GridSample& how) {
  if (how.padding == GridPadding::kZeros) return position;
  if (how.padding == GridPadding::kReflection) {
    const double edge = how.aligns_corners ? 0 : -0.5;
    const Expr span = sym::max(how.aligns_corners ? length - 1 : length, 1);
    position = span - abs(abs(position - edge) % (2 * span) - span) + edge;
  }
  return where(position > 0, minimum(position, length - 1), 0);  // as in PyTorch, NaN goes to 0
}

std::vector<GridTap> taps_along(Array coordinate, Expr length, const GridSample& how) {
  const Array exact = how.aligns_corners ? (coordinate + 1) / 2 * (length - 1) : ((coordinate + 1) * length - 1) / 2;
  std::vector<GridTap> taps;
  if (how.interpolation == Interpolation::kCubic) {
    for (const int tap : {-1, 0, 1, 2}) {
      taps.push_back(
          {apply_padding_mode(floor(exact) + tap, length, how), cubic_weight(exact - floor(exact) - tap, kCubicSlope)});
    }
    return taps;
  }
  const Array position = apply_padding_mode(exact, length, how);
  if (how.interpolation == Interpolation::kNearest) return {{round(position), position.filled(1)}};
  const Array weight = position - floor(position);
  return {{floor(position), 1 - weight}, {floor(position) + 1, weight}};
}

/// The weighted sum over the taps of the axes from `indices.size() - 1` on. `x` has its channels last.
Array weigh_taps(Array x, const std::vector<std::vector<GridTap>>& taps, const Arrays& indices) {
  const int axis = static_cast<int>(indices.size());
  if (axis == x.rank() - 1) return gather(x, indices);
  std::optional<Array> total;
  for (const auto& [position, weight] : taps[axis - 1]) {
    const Array is_inside = (position >= 0) & (position < x.size(axis));
    Arrays more = indices;
    more.push_back(where(is_inside, position, 0).cast(DType::kI64));
    const Array term = where(is_inside.unsqueeze(-1), weigh_taps(x, taps, more), 0) * weight.unsqueeze(-1);
    total = total ? *total + term : term;
  }
  return total.value();
}

}  // namespace

Array define(const GridSample& op, const Arrays& in) {
  const int spatial = in[0].rank() - 2;
  const Array grid = in[1].widened();
  std::vector<std::vector<GridTap>> taps;
  taps.reserve(spatial);
  for (int i = 0; i < spatial; ++i) taps.push_back(taps_along(grid.at(-1, spatial - 1 - i), in[0].size(2 + i), op));
  const Array points = weigh_taps(in[0].widened().move_axis(1, -1), taps, {grid.at(-1, 0).positions(0)});
  return points.move_axis(-1, 1).cast(in[0].dtype());
}

}  // namespace lowbeam::ir
