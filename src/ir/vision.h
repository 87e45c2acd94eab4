// The definitions of the composites in `ops/vision.h`.
#pragma once

#include "ir/array.h"

namespace lowbeam::ir {

/// Builds a `Bilinear`. The three indices broadcast.
Array bilinear(Array x, Array images, Array rows, Array columns);

Array define(const Bilinear& op, const Arrays& in);
Array define(const Nms& op, const Arrays& in);
Array define(const RoiAlign& op, const Arrays& in);
Array define(const RoiPool& op, const Arrays& in);
Array define(const DeformConv& op, const Arrays& in);

}  // namespace lowbeam::ir
