#include <cmath>
#include <numbers>

#include "aten/ops/formulas.h"

namespace lowbeam::aten {

Array is_infinite(Array x) { return is_float(x.dtype()) ? abs(x) == kInfinity : x.cast(DType::kBool).filled(0); }

Array sign(Array x) { return x.dtype() == DType::kBool ? x : (x > 0).cast(x.dtype()) - (x < 0).cast(x.dtype()); }

Array sign_bit(Array x) { return is_float(x.dtype()) ? (x < 0) | (1 / x < 0) : x < 0; }

Array copy_sign(Array magnitude, Array sign) { return abs(magnitude) * where(sign_bit(sign), sign.filled(-1), 1); }

Array atan2(Array y, Array x) {
  const Array slope = where(abs(y) == abs(x), (y != 0).cast(y.dtype()), abs(y) / abs(x));  // 0/0 and inf/inf
  return copy_sign(where(sign_bit(x), std::numbers::pi - atan(slope), atan(slope)), y);
}

Array hypot(Array x, Array y) {
  const Array longer = maximum(abs(x), abs(y));
  const Array ratio = where(longer == 0, 0, minimum(abs(x), abs(y)) / longer);
  return where(is_infinite(x) | is_infinite(y), kInfinity, longer * sqrt(1 + ratio * ratio));
}

Array log_add_exp(Array x, Array y) {
  return where(is_infinite(x) & (x == y), x, maximum(x, y) + log1p(exp(-abs(x - y))));
}

Array log_sigmoid(Array x) { return minimum(x, 0) - log1p(exp(-abs(x))); }

Array x_log_y(Array x, Array y) { return where((x == 0) & ~is_nan(y), 0, x * log(y)); }

Array vector_norm(Array x, double order, const Axes& axes) {
  if (order == 2) return sqrt((x * x).sum(axes));
  if (order == 0) return (x != 0).cast(x.dtype()).sum(axes);
  if (order == 1) return abs(x).sum(axes);
  if (std::isinf(order)) return order > 0 ? maximum(abs(x).max(axes), 0) : abs(x).min(axes);
  return pow(pow(abs(x), order).sum(axes), 1 / order);
}

Array log_softmax(Array x, const Axes& axes) {
  const Array shifted = x - x.max(axes);
  return shifted - log(exp(shifted).sum(axes));
}

}  // namespace lowbeam::aten
