// Operators that move pixels into channels and back.
#include "aten/dims.h"
#include "aten/ops/families.h"
#include "ir/indexing.h"

namespace lowbeam::aten {
namespace {

struct Geometry {
  Geometry(const Dims& sizes, const Dims& dilations, const Dims& padding, const Dims& strides)
      : size(for_each_axis(sizes, 2)),
        window{for_each_axis(strides, 2), for_each_axis(dilations, 2), for_each_axis(padding, 2),
               for_each_axis(padding, 2)} {}

  /// From a padded [..., H, W] to [..., taps, windows].
  Array patches(Array padded) const {
    for (const int i : {1, 0}) {
      const int axis = padded.normalize_axis(i == 1 ? -1 : -3);
      const Expr count = window.count(i, padded.size(axis) - 2 * window.before[i], size[i]);
      padded = windows(padded, axis, count, size[i], window.stride[i], window.dilation[i]);
    }
    return padded.transpose(-4, -3).move_axis(-1, -3).merge(-4, 2).merge(-2, 2);
  }

  Axes size;
  ir::Sliding window;
};

}  // namespace

void define_patches(Operators& ops) {
  ops.define("im2col(self, kernel_size, dilation, padding, stride)",
             [](Array x, const Dims& size, const Dims& dilation, const Dims& padding, const Dims& stride) {
               const Geometry geometry(size, dilation, padding, stride);
               for (const int i : {0, 1}) x = pad(x, i - 2, geometry.window.before[i], geometry.window.after[i]);
               return geometry.patches(x).merge(-3, 2);
             });
  ops.define(
      "col2im(self, output_size, kernel_size, dilation, padding, stride)", Promotion::kWiden,
      [](Array x, const Shape& image, const Dims& size, const Dims& dilation, const Dims& padding, const Dims& stride) {
        if (image.size() != 2) fail("it needs two output sizes");
        const Geometry geometry(size, dilation, padding, stride);
        const Axes& margin = geometry.window.before;
        const Shape padded = {image[0] + 2 * margin[0], image[1] + 2 * margin[1]};
        const Array positions = geometry.patches(arange(x.builder(), sym::product(padded)).reshape(padded));
        const Expr channels = sym::floor_div(x.size(-2), positions.size(0));
        const Array updates = x.regroup(-2, 2, {channels, positions.count()}).move_axis(-1, 0);
        const Array zeros =
            x.sibling(x.builder().constant({x.dtype(), 0}, with_size(updates.shape(), 0, sym::product(padded))));
        const Array sums = scatter(zeros, {positions.flatten()}, updates, ReduceKind::kSum).move_axis(0, -1);
        return sums.regroup(-1, 1, padded).slice(-2, margin[0], image[0]).slice(-1, margin[1], image[1]);
      });
  ops.define("pixel_shuffle(self, upscale_factor)", [](Array x, Expr factor) {
    const Array split = x.regroup(-3, 1, {sym::floor_div(x.size(-3), factor * factor), factor, factor});
    return split.move_axis(-3, -1).transpose(-4, -3).merge(-4, 2).merge(-2, 2);
  });
  ops.define("pixel_unshuffle(self, downscale_factor)", [](Array x, Expr factor) {
    const Array split =
        x.regroup(-2, 2, {sym::floor_div(x.size(-2), factor), factor, sym::floor_div(x.size(-1), factor), factor});
    return split.transpose(-4, -3).move_axis(-1, -3).merge(-5, 3);
  });
  ops.define("channel_shuffle | native_channel_shuffle (self, groups)", [](Array x, Expr groups) {
    return x.regroup(1, 1, {groups, sym::floor_div(x.size(1), groups)}).transpose(1, 2).merge(1, 2);
  });
}

}  // namespace lowbeam::aten
