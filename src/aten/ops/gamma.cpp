// The gamma function's family. The formulas cancel digits, so they are evaluated in float64.
#include <array>
#include <cmath>
#include <numbers>

#include "aten/ops/families.h"
#include "aten/ops/formulas.h"
#include "ir/iteration.h"

namespace lowbeam::aten {
namespace {

using enum Promotion;
using std::numbers::pi;

/// Asymptotic series are exact in float64 from here on. Smaller arguments get there by a recurrence.
constexpr int kShift = 10;
/// B(2), B(4), ...
constexpr std::array kBernoulli = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                   5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};

/// The sum over k from 1 of B(2k) * factor(k) / z^(2k - 2).
Array bernoulli_series(Array z, const std::function<double(int)>& factor) {
  Array sum = z.filled(0);
  for (int k = kBernoulli.size(); k > 0; --k) sum = sum / (z * z) + kBernoulli.at(k - 1) * factor(k);
  return sum;
}

Array log_gamma(Array x) {
  const Array given = where(x < 0.5, 1 - x, x);
  Array product = given;
  for (int i = 1; i < kShift; ++i) product = product * (given + i);
  const Array z = where(given < kShift, given + kShift, given);
  const Array stirling = (z - 0.5) * (log(z) - 1) + (std::log(2 * pi) - 1) / 2 +
                         bernoulli_series(z, [](int k) { return 1.0 / (2 * k * (2 * k - 1)); }) / z;
  const Array direct = where(given < kShift, stirling - log(product), stirling);
  const Array result = where(x < 0.5, std::log(pi) - log(abs(sin(pi * (x - round(x))))) - direct, direct);
  return where(is_infinite(x), kInfinity, where((x == 1) | (x == 2), 0, result));
}

Array digamma(Array x) {
  const Array given = where(x < 0, 1 - x, x);
  const Array z = given + kShift;
  Array direct = log(z) - 0.5 / z - bernoulli_series(z, [](int k) { return 0.5 / k; }) / (z * z);
  for (int i = 0; i < kShift; ++i) direct = direct - 1 / (i == 0 ? given : given + i);
  const Array angle = pi * (x - round(x));
  return where(x < 0, where(angle == 0, kNan, direct - pi * cos(angle) / sin(angle)), direct);
}

/// Hurwitz's zeta function, the sum of (x + k)^-s over k from 0, for an x of at least 0. By Euler and Maclaurin.
Array hurwitz_zeta(double s, Array x) {
  const Array z = x + kShift;
  const auto factor = [s](int k) {
    return std::exp(std::lgamma(s + 2 * k - 1) - std::lgamma(s) - std::lgamma(2 * k + 1));
  };
  Array sum = pow(z, 1 - s) / (s - 1) + pow(z, -s) * (0.5 + bernoulli_series(z, factor) / z);
  for (int i = kShift - 1; i >= 0; --i) sum = sum + pow(x + i, -s);
  return sum;
}

Array polygamma(int64_t order, Array x) {
  if (order == 0) return digamma(x);
  const double s = static_cast<double>(order) + 1;
  const double sign = order % 2 == 0 ? -1 : 1;
  // Below 0, the sum's terms up to the fractional part are a difference of two more sums.
  const Array fraction = x - floor(x);
  const Array sums = hurwitz_zeta(s, ir::stack({where(x < 0, fraction, x), 1 - fraction, 1 + abs(x)}, 0));
  return sign * std::tgamma(s) * (sums.at(0, 0) + where(x < 0, sign * (sums.at(0, 1) - sums.at(0, 2)), 0));
}

/// The regularized incomplete gamma function, from 0 to x or from x on.
Array incomplete_gamma(Array shape, Array x, bool is_upper) {
  /// The iterations grow with the root of the shape. Beyond this, Wilson and Hilferty's normal curve errs by 1e-8.
  constexpr double kLargeShape = 1e6;
  const Array is_ordinary = (shape > 0) & (shape < kLargeShape) & (x > 0) & (x < kInfinity);
  const Array a = where(is_ordinary, shape, 1);
  const Array z = where(is_ordinary, x, 1);
  const Array uses_series = z < a + 1;
  // Each iteration adds a term of the lower part's series, or a level of the upper part's continued fraction (Lentz).
  const Array first = 1 / where(uses_series, a, z + 1 - a);
  const Array total =
      ir::iterate_while({any(is_ordinary), a.filled(1), first, first, a.filled(kInfinity)}, [&](const Arrays& state) {
        const Array n = state[1];
        const Array numerator = n * (a - n);
        const Array denominator = z + 1 - a + 2 * n;
        const Array term = where(uses_series, state[3] * z / (a + n), 1 / (denominator + numerator * state[3]));
        const Array ratio = denominator + numerator / state[4];
        const Array next = where(uses_series, state[2] + term, state[2] * term * ratio);
        const Array goes_on = (abs(next - state[2]) > 1e-15 * next) & (n < 100 + 10 * sqrt(a));
        return Arrays{any(goes_on), n + 1, next, term, ratio};
      })[2];
  const Array part = total * exp(a * log(z) - z - log_gamma(a));
  const Array ordinary = where(is_upper ? ~uses_series : uses_series, part, 1 - part);
  const Array deviation = (pow(x / shape, 1.0 / 3) - 1 + 1 / (9 * shape)) * sqrt(4.5 * shape);
  const Array lower =
      where((shape == 0) | (x == kInfinity), 1, where((x == 0) | (shape == kInfinity), 0, (1 + erf(deviation)) / 2));
  const Array is_undefined = ~(shape >= 0) | ~(x >= 0) | ((shape == x) & ((x == 0) | (x == kInfinity)));
  return where(is_undefined, kNan, where(is_ordinary, ordinary, is_upper ? 1 - lower : lower));
}

Array in_float64(Array x, const std::function<Array(Array)>& function) {
  return function(x.cast(DType::kF64)).cast(x.dtype());
}

}  // namespace

void define_gamma(Operators& ops) {
  ops.define("lgamma | special_gammaln (self)", kFloat, [](Array x) { return in_float64(x, log_gamma); });
  ops.define("digamma | special_digamma | special_psi (self)", kFloat, [](Array x) { return in_float64(x, digamma); });
  const auto derivative = [](int64_t order, Array x) {
    return in_float64(x, [&](Array y) { return polygamma(order, y); });
  };
  ops.define("polygamma | special_polygamma (n, self)", kFloat, derivative);
  ops.define("polygamma_(self, n)", kFloat, [=](Array x, int64_t order) { return derivative(order, x); });
  ops.define("mvlgamma | special_multigammaln (self, p)", kFloat, [](Array x, int64_t count) {
    return in_float64(x, [&](Array y) {
      const Array halves = arange(y.builder(), count).cast(y.dtype()) / 2;
      return (log_gamma(y.unsqueeze(-1) - halves) + halves * std::log(pi)).sum({-1}).squeeze({-1});
    });
  });
  for (const bool is_upper : {false, true}) {
    ops.define(fmt::format("igamma{0} | special_gammainc{0} (self, other)", is_upper ? "c" : ""), kFloat,
               [=](Array a, Array x) {
                 return in_float64(a,
                                   [&](Array shape) { return incomplete_gamma(shape, x.cast(DType::kF64), is_upper); });
               });
  }
}

}  // namespace lowbeam::aten
