#include "aten/ops/rounded_size.h"

#include <cmath>

#include "base/element_math.h"

namespace lowbeam::aten {
namespace {

/// The value of a float64 that depends on no input.
std::optional<double> constant_value(Value real) {
  if (const auto* unary = real.as<ir::Unary>()) {
    const std::optional<double> x = constant_value(real.input());
    return x ? std::optional(compute(unary->kind, *x)) : std::nullopt;
  }
  if (!real.is<ir::Binary>()) return real.number();
  const std::optional<double> x = constant_value(real.input(0));
  const std::optional<double> y = x ? constant_value(real.input(1)) : std::nullopt;
  return x && y ? std::optional(compute(real.as<ir::Binary>()->kind, *x, *y)) : std::nullopt;
}

/// The fixed-point scale for floats with few fractional bits. Sums and products of such floats are exact.
constexpr int64_t kUnit = 1 << 8;

/// The float times `kUnit`, if that is an integer expression of the sizes.
std::optional<Expr> in_units(Value real) {
  if (const std::optional<double> number = constant_value(real)) {
    const double units = *number * kUnit;
    return std::trunc(units) == units && std::abs(units) < 0x1p40 ? std::optional<Expr>(static_cast<int64_t>(units))
                                                                  : std::nullopt;
  }
  if (real.is<ir::Cast>() && real.input().is<ir::SizeValue>()) return real.input().as<ir::SizeValue>()->size * kUnit;
  const std::optional<Expr> x = real.is<ir::Binary>() ? in_units(real.input(0)) : std::nullopt;
  const std::optional<Expr> y = x ? in_units(real.input(1)) : std::nullopt;
  if (!x || !y) return std::nullopt;
  if (real.is(BinaryKind::kAdd) || real.is(BinaryKind::kSub)) return real.is(BinaryKind::kAdd) ? *x + *y : *x - *y;
  if (real.is(BinaryKind::kMul)) return sym::exact_quotient(*x * *y, kUnit);
  return real.is(BinaryKind::kDiv) ? sym::exact_quotient(*x * kUnit, *y) : std::nullopt;
}

/// floor(size * factor), for a factor such as 1.3 that is the float nearest to a short fraction. The fraction gives the
/// same result unless the float is so far below it that a whole product is rounded to less, as 90 * 0.7 is.
std::optional<Expr> floor_by_fraction(Value product) {
  constexpr int kMaxDenominator = 1000;
  constexpr int64_t kMaxTried = 1 << 20;
  if (!product.is(BinaryKind::kMul)) return std::nullopt;
  const int first = constant_value(product.input(0)) ? 1 : 0;
  const std::optional<double> factor = constant_value(product.input(1 - first));
  const std::optional<Expr> units = in_units(product.input(first));
  const std::optional<Expr> size = units ? sym::exact_quotient(*units, kUnit) : std::nullopt;
  if (!factor || !size || !(*factor > 0 && *factor < kMaxDenominator) || size->range().min < 0) return std::nullopt;
  for (int denominator = 1; denominator <= kMaxDenominator; ++denominator) {
    const double numerator = std::round(*factor * denominator);
    if (numerator / denominator != *factor) continue;
    const bool may_fall_short = std::fma(*factor, denominator, -numerator) < -0x1p-54 * numerator;
    if (may_fall_short && size->range().max > kMaxTried) return std::nullopt;
    for (int64_t times = 1; may_fall_short && times * denominator <= size->range().max; ++times) {
      if (static_cast<double>(times * denominator) * *factor < static_cast<double>(times) * numerator)
        return std::nullopt;
    }
    return sym::floor_div(*size * static_cast<int64_t>(numerator), denominator);
  }
  return std::nullopt;
}

}  // namespace

Expr rounded_size(Array real, UnaryKind rounding) {
  if (const std::optional<double> number = constant_value(real)) {
    if (!(std::abs(*number) < 0x1p62)) fail("{} cannot be a size", *number);
    return static_cast<int64_t>(compute(rounding, *number));
  }
  // One division may be inexact, as its rounding never crosses a whole number.
  const Value value = real;
  const bool divides = value.is(BinaryKind::kDiv);
  const std::optional<Expr> x = in_units(divides ? value.input(0) : value);
  const std::optional<Expr> y = divides ? in_units(value.input(1)) : kUnit;
  if (!x || !y || rounding == UnaryKind::kRound) {
    const bool rounds_down = rounding == UnaryKind::kFloor || rounding == UnaryKind::kTrunc;
    if (const std::optional<Expr> size = rounds_down ? floor_by_fraction(real) : std::nullopt) return *size;
    return real.builder().data_size(real.unary(rounding).cast(DType::kI64));
  }
  const Expr goes_up = rounding == UnaryKind::kTrunc ? sym::less(*x * *y, 0) : rounding == UnaryKind::kCeil ? 1 : 0;
  return sym::choose(goes_up, sym::ceil_div(*x, *y), sym::floor_div(*x, *y));
}

}  // namespace lowbeam::aten
