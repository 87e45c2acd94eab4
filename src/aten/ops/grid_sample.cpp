#include "aten/dims.h"
#include "aten/ops/families.h"

namespace lowbeam::aten {
namespace {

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
        if (interpolation < 0 || interpolation > 2 || padding < 0 || padding > 2) fail("its mode is unknown");
        const ir::GridSample op{static_cast<ir::Interpolation>(interpolation), static_cast<ir::GridPadding>(padding),
                                aligns};
        Builder& b = x.builder();
        const Shape points = with_size(with_size(grid.shape(), 0, x.size(0)), grid.rank() - 1, spatial);
        return Array(b, b.emit(op, {x, conform(b, grid, points)}));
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
