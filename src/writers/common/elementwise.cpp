#include "writers/common/elementwise.h"

#include <bit>
#include <cmath>
#include <numbers>
#include <utility>

#include "base/float8.h"
#include "ir/indexing.h"

namespace lowbeam::writers {
namespace {

using ir::Array;
using ir::Value;

/// Evaluates erf by its Taylor series about the nearest point of a table.
Array erf_in_float64(Array given) {
  constexpr int kPointsPerUnit = 8;
  constexpr int kLast = 6;    // from here on it rounds to 1
  constexpr int kTerms = 11;  // the next is below 1e-17
  ir::Builder& b = given.builder();
  ir::Arrays table;
  for (int i = 0; i <= kLast * kPointsPerUnit; ++i) {
    table.emplace_back(b, b.constant({DType::kF64, std::erf(static_cast<double>(i) / kPointsPerUnit)}, {1}));
  }
  const Array x = where(abs(given) < kLast, abs(given), kLast);
  const Array index = round(x * kPointsPerUnit);
  const Array point = index / kPointsPerUnit;
  const Array step = x - point;
  // The derivatives are Hermite's polynomials times the first, so each term follows from the two before it.
  Array earlier = x.filled(0);
  Array term = x.filled(1);
  Array series = term;
  for (int n = 1; n < kTerms; ++n) {
    earlier = std::exchange(term, (point * term + step * earlier) * step * (-2.0 / n));
    series = series + term / (n + 1);
  }
  const Array slope = exp(-point * point) * (2 * std::numbers::inv_sqrtpi);
  const Array size = gather(concat(table, 0), {index.cast(DType::kI64)}) + slope * step * series;
  return where(given > 0, size, where(given < 0, -size, given));
}

/// The Taylor series near 0, and beyond it formula 7.1.26 of Abramowitz and Stegun, whose error is below 1.5e-7.
Array erf_in_float32(Array x) {
  constexpr double kNear = 0.8;
  constexpr int kTerms = 8;
  const auto coefficient = [](int n) { return 2 * std::numbers::inv_sqrtpi / (std::tgamma(n + 1) * (2 * n + 1)); };
  const Array minus_square = -(x * x);
  Array series = x.filled(coefficient(kTerms - 1));
  for (int n = kTerms - 2; n >= 0; --n) series = series * minus_square + coefficient(n);
  const Array t = 1 / (1 + 0.3275911 * abs(x));
  const Array tail = ((((1.061405429 * t - 1.453152027) * t + 1.421413741) * t - 0.284496736) * t + 0.254829592) * t;
  const Array size = 1 - tail * exp(minus_square);
  return where(abs(x) < kNear, x * series, where(x < 0, -size, size));
}

/// A first guess, and one step of an iteration that cubes its error.
Array arctangent(Array x) {
  const auto refined = [](Array angle, Array slope) {
    return angle + (slope * cos(angle) - sin(angle)) / (cos(angle) + slope * sin(angle));
  };
  if (x.dtype() == DType::kF64) {
    const Array slope = clamp(x, -1e18, 1e18);
    return where(slope == 0, slope, refined(atan(slope.cast(DType::kF32)).cast(x.dtype()), slope));
  }
  const Array is_steep = abs(x) > 1;
  const Array slope = where(is_steep, 1 / x, x);
  const Array angle = where(abs(slope) < 1e-4, slope, refined(slope / (1 + 0.28 * slope * slope), slope));
  return where(is_steep, where(x < 0, x.filled(-1), 1) * (std::numbers::pi / 2) - angle, angle);
}

/// Near a pole, a cosine's small absolute error is a large relative one. So the nearest multiple of pi / 2 is first
/// subtracted in three parts, of which the first two have exact multiples (the method of Cody and Waite).
Array tangent(Array x) {
  constexpr double kQuarter = std::numbers::pi / 2;
  constexpr double kFirst = 0x1.92p0;
  constexpr double kSecond = 0x1.fb4p-12;
  const Array turns = where(abs(x) < 1e4, floor(x * (1 / kQuarter) + 0.5), 0);
  const Array rest = x - turns * kFirst - turns * kSecond - turns * (kQuarter - kFirst - kSecond);
  const Array sine = where(rest < 0, -sin(abs(rest)), sin(abs(rest)));
  return where(floor(turns * 0.5) * 2 == turns, sine / cos(abs(rest)), -cos(abs(rest)) / sine);
}

Array round_half_to_even(Array x) {
  const Array below = floor(x);
  const Array is_odd = floor(below * 0.5) * 2 != below;
  return where((x - below > 0.5) | ((x - below == 0.5) & is_odd), ceil(x), below);
}

/// The kind in terms of more common ones, on float32 or float64. Null for a kind that every target has.
Value spell_out(UnaryKind kind, Array x) {
  using enum UnaryKind;
  switch (kind) {
    case kRsqrt: return 1 / sqrt(x);
    case kSqrt: return 1 / rsqrt(x);
    case kRound: return round_half_to_even(x);
    case kTrunc: return where(x < 0, ceil(x), floor(x));
    case kCos: return sin(x + std::numbers::pi / 2);
    case kTan: return x.dtype() == DType::kF64 ? sin(x) / cos(x) : tangent(x);
    case kAtan: return arctangent(x);
    case kErf: return x.dtype() == DType::kF64 ? erf_in_float64(x) : erf_in_float32(x);
    case kSigmoid: return 1 / (exp(-x) + 1);
    // These two forms stay accurate near 0, where exp(x) - 1 and log(1 + x) do not.
    case kExpm1: return tanh(x * 0.5) * (exp(x) + 1);
    case kLog1p: {
      const Array sum = x + 1;
      return where((sum == 1) | (x == ir::kInfinity), x, log(sum) * (x / (sum + -1)));
    }
    default: return {};
  }
}

/// Squares and multiplies, once for each bit of the exponent. No step overflows unless the result does.
Array integer_power(Array base, Array exponent) {
  const std::optional<double> known = exponent.value().number();
  const auto bits =
      static_cast<int64_t>(known ? std::bit_width(static_cast<uint64_t>(std::abs(*known))) : 8 * size_of(base.dtype()));
  Array result = base.filled(1);
  Array square = where((exponent < 0) & (abs(base) != 1), 0, base);  // a negative power truncates to 0
  Array rest = exponent;
  for (int64_t bit = 0; bit < bits; ++bit) {
    result = result * where(rest / 2 * 2 == rest, 1, square);
    rest = rest / 2;
    if (!known) square = where(rest == 0, 1, square);
    square = square * square;
  }
  return result;
}

}  // namespace

Value spell_out_elementwise(passes::Rewriter& b, Value node) {
  const ir::Arrays in = arrays_of(b, node.inputs());
  if (node.is(BinaryKind::kNotEqual)) return ~(in[0] == in[1]);
  if (node.is(BinaryKind::kPow) && is_integer(node.dtype())) return integer_power(in[0], in[1]);
  if (node.is(BinaryKind::kRem) && is_integer(node.dtype())) return in[0] - in[0] / in[1] * in[1];
  if (!node.is<ir::Unary>() || !is_float(node.dtype())) return {};
  const Value wide = spell_out(node.as<ir::Unary>()->kind, in[0].widened());
  return wide ? b.cast(wide, node.dtype()) : wide;
}

Value keep_nan_in_extrema(passes::Rewriter& b, Value node) {
  const auto* reduce = node.as<ir::Reduce>();
  if (reduce == nullptr || !is_float(node.dtype()) || reduce->kind < ReduceKind::kMin) return {};
  const Value is_number = b.binary(BinaryKind::kEqual, node.input(), node.input());
  return where(Array(b, is_number).min(reduce->axes), Array(b, node), ir::kNan);
}

Value round_bfloat16(passes::Rewriter& b, Value node) {
  if (node.dtype() != DType::kBF16 || (!node.is<ir::Unary>() && !node.is<ir::Binary>())) return {};
  std::vector<Value> operands = node.inputs();
  for (Value& operand : operands) operand = b.widen(operand);
  return b.cast(b.emit(node.op(), operands), node.dtype());
}

Value saturate_float8(passes::Rewriter& b, Value node) {
  if (!node.is<ir::Cast>() || node.dtype() != DType::kF8E4M3) return {};
  return clamp(Array(b, node.input()).cast(DType::kF32), -Float8E4M3::kLargest, Float8E4M3::kLargest)
      .cast(node.dtype());
}

}  // namespace lowbeam::writers
