// torchvision's operators for detection.
#include <cmath>

#include "aten/dims.h"
#include "aten/ops/families.h"
#include "ir/indexing.h"

namespace lowbeam::aten {
namespace {

using enum Promotion;

/// torchvision compares a float32 overlap with a float64 threshold. Rounding the threshold down decides the same.
double comparable(double threshold, DType dtype) {
  const auto rounded = static_cast<float>(threshold);
  if (dtype == DType::kF64 || rounded <= threshold) return dtype == DType::kF64 ? threshold : rounded;
  return std::nextafter(rounded, -std::numeric_limits<float>::infinity());
}

/// The indices of the boxes that are kept, best first.
Array suppress(Array boxes, Array scores, const MaybeArray& groups, double threshold) {
  const Array order = scores.argsort(0, /*descending=*/true);
  Builder& b = boxes.builder();
  const auto sorted = [&](Array x, const Shape& row) {
    return gather(x.conformed(ir::joined(order.shape(), row)), {order});
  };
  std::vector<Value> operands = {sorted(boxes, {4})};
  if (groups) operands.push_back(sorted(groups->cast(DType::kI64), {}));
  return gather(order, {ir::true_positions({b, b.emit(ir::Nms{comparable(threshold, boxes.dtype())}, operands)})});
}

/// Each row of `regions` is the number of an image, and a box.
Array pool_regions(const ir::Op& op, Array x, Array regions) {
  // The gather checks the numbers, on every target.
  const Array images = gather(arange(x.builder(), x.size(0)), {regions.at(1, 0).cast(DType::kI64)});
  return x.sibling(x.builder().emit(op, {x, images, regions.slice(1, 1, 4).cast(x.dtype())}));
}

ir::Bins bins_of(int64_t rows, int64_t columns, double scale) {
  const Axes counts = for_each_axis({rows, columns}, 2);
  return {counts[0], counts[1], scale};
}

}  // namespace

void define_detection(Operators& ops) {
  ops.define("torchvision.nms.default(dets, scores, iou_threshold)", kWiden,
             [](Site& site, Array boxes, Array scores, double threshold) {
               const Array kept = suppress(boxes, scores, {}, threshold);
               site.misrecords().assertions.insert(sym::less_equal(2, kept.size(0)));  // torchvision tells tracing so
               return kept;
             });
  // The Python package traces torchvision's `batched_nms` into this.
  ops.define("lowbeam.grouped_nms.default(boxes, scores, groups, iou_threshold)", kWiden,
             [](Array boxes, Array scores, Array groups, double threshold) {
               return suppress(boxes, scores, groups, threshold);
             });
  ops.define(
      "torchvision.roi_align.default(input, rois, spatial_scale, pooled_height, pooled_width, sampling_ratio, aligned)",
      kWiden, [](Array x, Array regions, double scale, int64_t rows, int64_t columns, int64_t samples, bool aligned) {
        const int count = for_each_axis({std::max<int64_t>(samples, 0)}, 1)[0];
        return pool_regions(ir::RoiAlign{bins_of(rows, columns, scale), count, aligned}, x, regions);
      });
  ops.define("torchvision.roi_pool.default(input, rois, spatial_scale, pooled_height, pooled_width)", kWiden,
             [](Array x, Array regions, double scale, int64_t rows, int64_t columns) {
               return pool_regions(ir::RoiPool{bins_of(rows, columns, scale)}, x, regions);
             });
  ops.define(
      "torchvision.deform_conv2d.default(input, weight, offset, mask, bias, stride_h, stride_w, pad_h, pad_w, "
      "dilation_h, dilation_w, groups, offset_groups, use_mask)",
      kWiden,
      [](Builder& b, Array x, Array weight, Array offsets, Array factors, Array bias, int64_t stride_h,
         int64_t stride_w, int64_t pad_h, int64_t pad_w, int64_t dilation_h, int64_t dilation_w, int64_t groups,
         int64_t offset_groups, bool has_factors) {
        const Axes padding = for_each_axis({pad_h, pad_w}, 2);
        const ir::Sliding window{for_each_axis({stride_h, stride_w}, 2), for_each_axis({dilation_h, dilation_w}, 2),
                                 padding, padding};
        const Axes counts = for_each_axis({groups, offset_groups}, 2);
        const auto for_each_pixel = [&](Array given) {
          return conform(b, given,
                         {x.size(0), given.size(1), window.count(0, x.size(2), weight.size(2)),
                          window.count(1, x.size(3), weight.size(3))});
        };
        std::vector<Value> operands = {x, weight, bias, for_each_pixel(offsets)};
        if (has_factors) operands.push_back(for_each_pixel(factors));
        return b.emit(ir::DeformConv{{window, counts[0]}, counts[1]}, operands);
      });
}

}  // namespace lowbeam::aten
