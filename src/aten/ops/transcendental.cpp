// Elementwise float functions that are not IR primitives, in numerically stable forms.
#include <cmath>
#include <numbers>

#include "aten/ops/families.h"
#include "aten/ops/formulas.h"

namespace lowbeam::aten {
namespace {

using enum Promotion;
using std::numbers::ln2;
using std::numbers::pi;

/// Beyond this, x * x + 1 is x * x even in float64.
constexpr double kLarge = 1e9;

/// exp(x) / 2, without overflowing in the intermediate exp(x).
Array half_exp(Array x) { return exp(x / 2) / 2 * exp(x / 2); }

Array erfc(Array x) {
  // 1 - erf(x) loses all precision in the tail, where Laplace's continued fraction converges quickly.
  constexpr double kTail = 2;
  const Array far = clamp(x, kTail, kLarge);
  Array fraction = far;
  for (int term = x.dtype() == DType::kF64 ? 56 : 14; term > 0; --term) fraction = far + term / 2.0 / fraction;
  return where(x < kTail, 1 - erf(x), exp(-far * far) * std::numbers::inv_sqrtpi / fraction);
}

// Winitzki's approximation, refined by Newton's method.
Array erfinv(Array y) {
  constexpr double kShape = 0.147;
  const Array target = abs(y);
  const Array logarithm = log1p(-target) + log1p(target);
  const Array middle = 2 / (pi * kShape) + logarithm / 2;
  Array x = where(target < 0.1, target, sqrt(sqrt(middle * middle - logarithm / kShape) - middle));
  for (int step = y.dtype() == DType::kF64 ? 4 : 2; step > 0; --step) {
    const Array excess = where(target < 0.5, erf(x) - target, (1 - target) - erfc(x));
    x = x - excess * exp(x * x) / (2 * std::numbers::inv_sqrtpi);
  }
  return copy_sign(where(target == 1, kInfinity, x), y);
}

/// Through float64, so that a power of the base gives a whole number.
Array log_to_base(Array x, double base) { return (log(x.cast(DType::kF64)) / std::log(base)).cast(x.dtype()); }

void define_inverse_and_hyperbolic(Operators& ops) {
  ops.define("asin | arcsin (self)", kFloat, [](Array x) { return atan(x / sqrt((1 - x) * (1 + x))); });
  ops.define("acos | arccos (self)", kFloat, [](Array x) { return 2 * atan(sqrt(1 - x) / sqrt(1 + x)); });
  ops.define("atan | arctan (self)", kFloat, [](Array x) { return atan(x); });
  ops.define("atan2 | arctan2 (self, other)", kFloat, [](Array y, Array x) { return atan2(y, x); });
  ops.define("sinh(self)", kFloat, [](Array x) {
    const Array grown = expm1(abs(x));
    return copy_sign(where(abs(x) > 20, half_exp(abs(x)), (grown + grown / (grown + 1)) / 2), x);
  });
  ops.define("cosh(self)", kFloat, [](Array x) { return half_exp(x) + half_exp(-x); });
  ops.define("asinh | arcsinh (self)", kFloat, [](Array x) {
    const Array a = abs(x);
    return copy_sign(where(a > kLarge, log(a) + ln2, log1p(a + a * a / (1 + sqrt(1 + a * a)))), x);
  });
  ops.define("acosh | arccosh (self)", kFloat,
             [](Array x) { return where(x > kLarge, log(x) + ln2, log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))); });
  ops.define("atanh | arctanh (self)", kFloat, [](Array x) { return (log1p(x) - log1p(-x)) / 2; });
}

void define_exponential(Operators& ops) {
  ops.define("exp2 | special_exp2 (self)", kFloat, [](Array x) { return pow(2, x); });
  ops.define("log2(self)", kFloat, [](Array x) { return log_to_base(x, 2); });
  ops.define("log10(self)", kFloat, [](Array x) { return log_to_base(x, 10); });
  ops.define("logaddexp(self, other)", kFloat, [](Array x, Array y) { return log_add_exp(x, y); });
  ops.define("logaddexp2(self, other)", kFloat, [](Array x, Array y) { return log_add_exp(x * ln2, y * ln2) / ln2; });
  ops.define("logit | special_logit (self, eps=None)", kFloat, [](Array x, std::optional<double> margin) {
    if (margin) x = where(x < *margin, *margin, where(x > 1 - *margin, 1 - *margin, x));
    return log(x / (1 - x));
  });
  ops.define("xlogy.Tensor | xlogy.Scalar_Self | xlogy.Scalar_Other | special_xlogy (self, other)", kFloat,
             [](Array x, Array y) { return x_log_y(x, y); });
  ops.define("special_xlog1py(self, other)", kFloat,
             [](Array x, Array y) { return where((x == 0) & ~is_nan(y), 0, x * log1p(y)); });
  ops.define("special_entr(self)", kFloat, [](Array x) { return where(x < 0, -kInfinity, -x_log_y(x, x)); });
}

}  // namespace

void define_transcendental(Operators& ops) {
  using std::numbers::sqrt2;
  define_inverse_and_hyperbolic(ops);
  define_exponential(ops);
  ops.define("erfc | special_erfc (self)", kFloat, [](Array x) { return erfc(x); });
  ops.define("erfinv | special_erfinv (self)", kFloat, [](Array x) { return erfinv(x); });
  ops.define("special_ndtr(self)", kFloat, [](Array x) { return erfc(x / -sqrt2) / 2; });
  ops.define("sinc | special_sinc (self)", kFloat, [](Array x) { return where(x == 0, 1, sin(x * pi) / (x * pi)); });
  ops.define("hypot(self, other)", kFloat, [](Array x, Array y) { return hypot(x, y); });
  ops.define("deg2rad(self)", kFloat, [](Array x) { return x * (pi / 180); });
  ops.define("rad2deg(self)", kFloat, [](Array x) { return x * (180 / pi); });
  ops.define("angle(self)", kFloat, [](Array x) { return atan2(x.filled(0), x + 0); });
}

}  // namespace lowbeam::aten
