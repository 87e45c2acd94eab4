// Operators on the signs, digits and bits of numbers.
#include <cmath>
#include <numbers>

#include "aten/ops/families.h"
#include "aten/ops/formulas.h"

namespace lowbeam::aten {
namespace {

using enum Promotion;

/// x * 2^exponent, in two steps, as the power alone may be out of range.
Array scaled(Array x, Array exponent) {
  const Array half = trunc(exponent / 2);
  return x * pow(2, half) * pow(2, exponent - half);
}

/// The exponent that `frexp` returns for a float64.
Array exponent_of(Array x) {
  const Array guess = floor(log(abs(x)) / std::numbers::ln2) + 1;
  const Array mantissa = abs(scaled(x, -guess));
  const Array exponent = where(mantissa >= 1, guess + 1, where(mantissa < 0.5, guess - 1, guess));
  return where((x == 0) | is_nan(x) | is_infinite(x), 0, exponent);
}

Array next_after(Array from, Array towards) {
  const DType dtype = from.dtype();
  const int digits = dtype == DType::kF64 ? 53 : dtype == DType::kF32 ? 24 : dtype == DType::kF16 ? 11 : 8;
  const int min_exponent = dtype == DType::kF64 ? -1021 : dtype == DType::kF16 ? -13 : -125;
  const double largest = -Scalar::lowest(dtype).to_double();
  const Array x = from.cast(DType::kF64);
  const Array direction = sign(towards.cast(DType::kF64) - x);
  // Floats are half as far apart just below a power of two.
  const Array exponent = exponent_of(where(direction * x < 0, x * (1 - 0x1p-53), x));
  const Array step = pow(2, where(x == 0, min_exponent, maximum(exponent, min_exponent)) - digits);
  const Array next = where(is_infinite(x), clamp(x, -largest, largest), x + direction * step).cast(dtype);
  return where((from == towards) | is_nan(towards), towards, next);
}

/// Shifts by the width of the dtype or more, and negative ones, shift every bit out.
Array shift(Array x, Array amount, bool is_left) {
  const int64_t bits = 8 * size_of(x.dtype());
  const Array wide = x.cast(DType::kI64);
  const Array count = amount.cast(DType::kI64);
  const Array shifts_all_out = (count < 0) | (count >= (is_left ? bits : std::min<int64_t>(bits, 63)));
  const Array factor = pow(2, where(shifts_all_out, 0, count));
  if (is_left) return where(shifts_all_out, 0, wide * factor).cast(x.dtype());
  if (x.dtype() == DType::kU64) return where((count < 0) | (count >= bits), 0, x / pow(2, count & 63).cast(x.dtype()));
  const Array magnitude = where(shifts_all_out, 0, where(wide < 0, ~wide, wide) / factor);
  return where(wide < 0, ~magnitude, magnitude).cast(x.dtype());
}

Array greatest_common_divisor(Array x, Array y) {
  Builder& b = x.builder();
  const auto state = [](Array first, Array rest) {
    return ir::values_of({(rest != 0).flatten().max({0}).reshape({}), first, rest});
  };
  const Arrays both = ir::broadcast_together({abs(x), abs(y)});
  return {b, b.loop(state(both[0], both[1]), [&](const std::vector<Value>& values) {
            const Array first(b, values[1]);
            const Array rest(b, values[2]);
            return state(where(rest == 0, first, rest), first % where(rest == 0, 1, rest));
          })[1]};
}

}  // namespace

void define_digits(Operators& ops) {
  ops.define("sign | sgn (self)", [](Array x) { return sign(x); });
  ops.define("signbit(self)", [](Array x) { return sign_bit(x); });
  ops.define("copysign.Tensor | copysign.Scalar (self, other)", kFloat,
             [](Array x, Array y) { return copy_sign(x, y); });
  ops.define("frac(self)", [](Array x) { return x - trunc(x); });
  ops.define("round.decimals(self, decimals)", kWiden, [](Array x, int64_t decimals) {
    const double unit = std::pow(10.0, std::abs(static_cast<double>(decimals)));
    return !is_float(x.dtype()) ? x : decimals < 0 ? round(x / unit) * unit : round(x * unit) / unit;
  });
  ops.define("frexp.Tensor(self)", [](Array x) {
    const Array exponent = exponent_of(x.cast(DType::kF64));
    return Arrays{scaled(x.cast(DType::kF64), -exponent).cast(x.dtype()), exponent.cast(DType::kI32)};
  });
  ops.define("ldexp.Tensor(self, other)", kFloat, [](Array x, Array exponent) { return scaled(x, exponent); });
  ops.define("nextafter(self, other)", [](Array x, Array y) {
    const DType dtype = result_type({x, y});
    return next_after(x.cast(dtype), y.cast(dtype));
  });
  for (const bool is_left : {true, false}) {
    ops.define(
        fmt::format("bitwise_{0}_shift.Tensor | bitwise_{0}_shift.Tensor_Scalar | bitwise_{0}_shift.Scalar_Tensor | "
                    "__{1}shift__.Tensor | __{1}shift__.Scalar (self, other)",
                    is_left ? "left" : "right", is_left ? "l" : "r"),
        kCommon, [=](Array x, Array amount) { return shift(x, amount, is_left); });
  }
  ops.define("gcd(self, other)", kCommon, [](Array x, Array y) { return greatest_common_divisor(x, y); });
  ops.define("lcm(self, other)", kCommon, [](Array x, Array y) {
    const Array divisor = greatest_common_divisor(x, y);
    return abs(x / where(divisor == 0, 1, divisor) * y);
  });
}

}  // namespace lowbeam::aten
