#include "ir/statistics.h"

namespace lowbeam::ir {
namespace {

/// A scale that keeps the sum of squares within float32's range. It is a power of two, so scaling is exact.
Array safe_scale(Array x, const Axes& axes) {
  const Array total = abs(x).sum(axes);
  return where(total > 0x1p62, 0x1p-75, where(total < 0x1p-20, 0x1p80, total.filled(1)));
}

Array unscaled_variance(Array x, const Axes& axes, double correction) {
  // The second mean is the rounding error of the first, which matters when the variance is small.
  const Array nearly_centered = x - x.mean(axes);
  const Array centered = nearly_centered - nearly_centered.mean(axes);
  const Array squares = (centered * centered).sum(axes);
  const Array count = squares.filled(sym::product(permuted(x.shape(), axes)));
  return squares / (correction == 0 ? count : maximum(count - correction, 0));
}

}  // namespace

Array variance(Array x, const Axes& axes, double correction) {
  const Array scale = safe_scale(x, axes);
  return unscaled_variance(x * scale, axes, correction) / scale / scale;
}

Array standard_deviation(Array x, const Axes& axes, double correction) {
  const Array scale = safe_scale(x, axes);
  return sqrt(unscaled_variance(x * scale, axes, correction)) / scale;
}

}  // namespace lowbeam::ir
