// The composites that sample images and choose boxes. Their floats are float32 or float64, since half precision is too
// coarse for coordinates. A box is (left, top, right, bottom).
#pragma once

#include "ir/ops/layers.h"

namespace lowbeam::ir {

/// (x [N, H, W, C], images [P...], rows [P...], columns [P...]) gives [P..., C]: a gather whose last two indices are
/// floats. It interpolates between the four nearest pixels, and reads zeros outside the image.
struct Bilinear : NoAttributes {
  static constexpr std::string_view kName = "bilinear";
};

/// (boxes [N, 4], then optionally groups [N]) gives bool [N]: non-maximum suppression of boxes that are sorted best
/// first. A box is kept unless an earlier kept box of its group has an intersection over union above the threshold.
struct Nms {
  static constexpr std::string_view kName = "nms";
  double threshold = 0;

  static void fields(auto& self, auto visit) { visit("threshold", self.threshold); }
  bool operator==(const Nms&) const = default;
};

/// How boxes are laid over a feature map: their coordinates are multiplied by `scale`, and each is cut into bins.
struct Bins {
  int rows = 1;
  int columns = 1;
  double scale = 1;

  static void fields(auto& self, auto visit) {
    visit("rows", self.rows), visit("columns", self.columns), visit("scale", self.scale);
  }
  bool operator==(const Bins&) const = default;
};

/// (x [N, C, H, W], images [K], boxes [K, 4]) gives [K, C, rows, columns]: the mean of bilinear samples in each bin.
struct RoiAlign {
  static constexpr std::string_view kName = "roi_align";
  Bins bins;
  /// Samples along each side of a bin. With 0, there is one for each pixel of that side, rounded up.
  int samples = 0;
  /// Whether pixels have their centers at half integers. Otherwise a box is at least one pixel wide and high.
  bool aligned = false;

  static void fields(auto& self, auto visit) {
    Bins::fields(self.bins, visit), visit("samples", self.samples), visit("aligned", self.aligned);
  }
  bool operator==(const RoiAlign&) const = default;
};

/// As `RoiAlign`, but each box is rounded to pixels, and a bin gives its greatest. It ignores NaN, and is 0 if empty.
struct RoiPool {
  static constexpr std::string_view kName = "roi_pool";
  Bins bins;

  static void fields(auto& self, auto visit) { Bins::fields(self.bins, visit); }
  bool operator==(const RoiPool&) const = default;
};

/// (x, weight, bias, offsets [N, G * taps * 2, rows, columns], then optionally factors [N, G * taps, rows, columns]):
/// a 2-D `Convolution` in which each tap is moved down and right by its offset, sampled bilinearly, and multiplied by
/// its factor. The input's channels fall into G groups that share these.
struct DeformConv {
  static constexpr std::string_view kName = "deform_conv";
  Convolution convolution;
  int offset_groups = 1;

  static void fields(auto& self, auto visit) {
    Convolution::fields(self.convolution, visit), visit("offset_groups", self.offset_groups);
  }
  bool operator==(const DeformConv&) const = default;
};

}  // namespace lowbeam::ir
