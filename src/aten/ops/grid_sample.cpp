// PyTorch's codes for the modes.
#include "aten/dims.h"
#include "aten/ops/cubic.h"
#include "aten/ops/families.h"
#include "ir/indexing.h"

namespace lowbeam::aten {
namespace {

enum Interpolation : uint8_t { kBilinear, kNearest, kBicubic };
enum Padding : uint8_t { kZeros, kBorder, kReflection };

struct Sampling {
  int64_t interpolation;
  int64_t padding;
  bool aligns_corners;
};

/// An input position that a sample reads along one axis, and its interpolation weight.
struct Tap {
  Array position;
  Array weight;
};

Array apply_padding_mode(Array position, Expr length, const Sampling& how) {
  if (how.padding == kZeros) return position;
  if (how.padding == kReflection) {
    const double edge = how.aligns_corners ? 0 : -0.5;
    const Expr span = sym::max(how.aligns_corners ? length - 1 : length, 1);
    position = span - abs(abs(position - edge) % (2 * span) - span) + edge;
  }
  return clamp(position, 0, length - 1);
}

std::vector<Tap> taps_along(Array coordinate, Expr length, const Sampling& how) {
  const Array exact = how.aligns_corners ? (coordinate + 1) / 2 * (length - 1) : ((coordinate + 1) * length - 1) / 2;
  std::vector<Tap> taps;
  if (how.interpolation == kBicubic) {
    for (const int tap : {-1, 0, 1, 2}) {
      taps.push_back(
          {apply_padding_mode(floor(exact) + tap, length, how), cubic_weight(exact - floor(exact) - tap, kCubicSlope)});
    }
    return taps;
  }
  const Array position = apply_padding_mode(exact, length, how);
  if (how.interpolation == kNearest) return {{round(position), position.filled(1)}};
  const Array weight = position - floor(position);
  return {{floor(position), 1 - weight}, {floor(position) + 1, weight}};
}

/// The weighted sum over the taps of the axes from `indices.size() - 1` on. `x` has its channels last.
Array sample(Array x, const std::vector<std::vector<Tap>>& taps, const Arrays& indices) {
  const int axis = static_cast<int>(indices.size());
  if (axis == x.rank() - 1) return gather(x, indices);
  MaybeArray total;
  for (const auto& [position, weight] : taps[axis - 1]) {
    const Array is_inside = (position >= 0) & (position < x.size(axis));
    Arrays more = indices;
    more.push_back(where(is_inside, position, 0).cast(DType::kI64));
    const Array term = where(is_inside.unsqueeze(-1), sample(x, taps, more), 0) * weight.unsqueeze(-1);
    total = total ? *total + term : term;
  }
  return total.value();
}

Array base_coordinates(Array like, Expr count, bool aligns_corners) {
  const Array doubled = 2 * arange(like.builder(), count).cast(like.dtype()) - (count - 1);
  return doubled / sym::max(aligns_corners ? count - 1 : count, 1);
}

}  // namespace

void define_grid_sample(Operators& ops) {
  ops.define(
      "grid_sampler | grid_sampler_2d | grid_sampler_3d (input, grid, interpolation_mode, padding_mode, align_corners)",
      Promotion::kWiden, [](Array x, Array grid, int64_t interpolation, int64_t padding, bool aligns) {
        const int spatial = x.rank() - 2;
        if (spatial < 2 || spatial > 3 || grid.rank() != x.rank()) fail("input and grid must both have 4 or 5 axes");
        if (interpolation < 0 || interpolation > kBicubic || padding < 0 || padding > kReflection) {
          fail("its mode is unknown");
        }
        std::vector<std::vector<Tap>> taps;
        taps.reserve(spatial);
        for (int i = 0; i < spatial; ++i) {
          taps.push_back(taps_along(grid.at(-1, spatial - 1 - i), x.size(2 + i), {interpolation, padding, aligns}));
        }
        return sample(x.move_axis(1, -1), taps, {grid.at(-1, 0).positions(0)}).move_axis(-1, 1);
      });
  ops.define("affine_grid_generator(theta, size, align_corners)", Promotion::kWiden,
             [](Array theta, const Shape& size, bool aligns) {
               const int spatial = static_cast<int>(size.size()) - 2;
               if (spatial < 1 || theta.rank() != 3) {
                 fail("it needs a stack of matrices, and the size of a batch of images");
               }
               const auto column = [&](int i) { return theta.at(-1, i).regroup(1, 0, Shape(spatial, 1)); };
               Array grid = column(spatial);
               for (int i = 0; i < spatial; ++i) {
                 grid =
                     grid + column(i) * base_coordinates(theta, size.end()[-1 - i], aligns).with_trailing_axes(i + 1);
               }
               return grid;
             });
}

}  // namespace lowbeam::aten
