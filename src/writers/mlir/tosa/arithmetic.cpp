#include "writers/mlir/tosa/arithmetic.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "ir/obstacles.h"
#include "passes/lower/legalize.h"
#include "passes/match.h"
#include "writers/common/elementwise.h"

namespace lowbeam::mlir::tosa {
namespace {

using ir::Array;
using ir::Value;
using passes::Rewriter;
using enum BinaryKind;
using enum UnaryKind;

bool is_narrow_arithmetic(Value node) {
  if (!node.is<ir::Unary>() && !node.is<ir::Binary>()) return false;
  const DType dtype = node.input().dtype();
  if (dtype == DType::kBool) return node.is<ir::Binary>() && is_comparison(node.as<ir::Binary>()->kind);
  return is_integer(dtype) && size_of(dtype) < 4;
}

/// The dialect's folder takes that for 0, even if the other factor is NaN. Returns the other factor.
Value times_zero(Value node) {
  const std::optional<passes::WithNumber> product = passes::match_with_number(node, kMul);
  return product && product->number == 0 && is_float(node.dtype()) ? product->operand : Value();
}

bool has_operator(Value node) {
  if (is_narrow_arithmetic(node) || node.is(kNotEqual) || node.is(kRem)) return false;
  if (times_zero(node)) return false;
  if (node.is(kDiv)) return is_integer(node.dtype()) || node.input().number() == 1;
  if (node.is(kPow)) return is_float(node.dtype()) && node.input().is(kAbs);
  if (node.is<ir::Cast>()) return node.dtype() != DType::kBool || !is_float(node.input().dtype());
  return std::ranges::none_of(std::array{kRound, kTrunc, kSqrt, kExpm1, kLog1p, kTan, kAtan},
                              [&](UnaryKind kind) { return node.is(kind); });
}

Array power(Array base, Array exponent) {
  const Array is_plain = (base != 0) & (abs(base) + abs(exponent) < ir::kInfinity);  // TOSA leaves the rest undefined
  const Array plain = pow(abs(where(is_plain, base, 1)), where(is_plain, exponent, 1));
  const Array size =
      where((exponent == 0) | (abs(base) == 1), 1, where(is_plain, plain, exp(exponent * log(abs(base)))));
  const Array is_whole = floor(exponent) == exponent;
  const Array is_odd = is_whole & (floor(exponent * 0.5) * 2 != exponent);
  const Array is_negative = (base < 0) | (1 / base < 0);
  return where(is_negative & is_odd, -size, where((base < 0) & ~is_whole & (base != -ir::kInfinity), ir::kNan, size));
}

/// Splits a float32 into two of half as many digits, whose products are exact (Veltkamp's method).
std::pair<Array, Array> halves(Array x) {
  const Array scaled = x * 4097;
  const Array high = where(abs(scaled) < ir::kInfinity, scaled - (scaled - x), x);
  return {high, x - high};
}

/// Each step subtracts a multiple of the divisor without rounding, and so removes over 20 bits of the quotient.
Array remainder(Array dividend, Array divisor) {
  const Array unit = abs(divisor);
  const auto [unit_high, unit_low] = halves(unit);
  Array rest = abs(dividend);
  for (int step = 0; step < 3; ++step) {
    const Array times = floor(rest / unit + 0.5);
    const auto [high, low] = halves(times);
    const Array product = times * unit;
    rest = (rest - product) - ((((high * unit_high - product) + high * unit_low) + low * unit_high) + low * unit_low);
  }
  rest = where(rest < 0, rest + unit, rest);
  return where(abs(dividend) < unit, dividend, where(dividend < 0, -rest, rest));
}

Value lower_arithmetic(Rewriter& b, Value node) {
  ir::Arrays in = arrays_of(b, node.inputs());
  if (node.is<ir::Cast>()) return in[0] != 0;
  if (const Value factor = times_zero(node)) return b.sub(factor, factor);
  if (is_narrow_arithmetic(node)) {
    for (Array& operand : in) operand = operand.cast(DType::kI32);
    return b.cast(b.emit(node.op(), values_of(in)), node.dtype());
  }
  if (!is_float(node.dtype()) || !node.is<ir::Binary>()) return writers::spell_out_elementwise(b, node);
  const Array x = in[0].widened();
  const Array y = in[1].widened();
  if (node.is(kPow)) return power(x, y).cast(node.dtype());
  if (node.is(kRem)) return remainder(x, y).cast(node.dtype());
  const std::optional<double> known = in[1].value().number();
  return (known ? x * (1 / *known) : x * (1 / y)).cast(node.dtype());
}

// A product with a reciprocal may miss a whole quotient by a little, which rounding would turn into a miss by one.
Value round_exact_quotient(Rewriter& b, Value node) {
  const bool rounds = node.is(kFloor) || node.is(kCeil) || node.is(kTrunc) || node.is(kRound) ||
                      (node.is<ir::Cast>() && is_integer(node.dtype()));
  if (!rounds || !node.input().is(kDiv) || !is_float(node.input().dtype()) || node.input().input().number() == 1)
    return {};
  const Array quotient(b, node.input());
  const Array half = floor(quotient * 2 + 0.5) * 0.5;
  const Array is_exact = half * Array(b, node.input().input(1)) == Array(b, node.input().input(0));
  return b.emit(node.op(), {where(is_exact, half, quotient)});
}

}  // namespace

ir::Graph spell_out_arithmetic(const ir::Graph& graph) {
  return passes::legalize(graph, {.name = "TOSA",
                                  .is_legal = has_operator,
                                  .lowerings = {lower_arithmetic},
                                  .adjustments = {round_exact_quotient}});
}

// The operation is repeated in float32, which cannot wrap. The limit leaves room for its rounding errors.
std::optional<Array> overflows_int32(Value node, const ir::Arrays& in, const writers::Bounds& bounds) {
  constexpr double kLimit = 0x1p31 * (1 - 0x1p-20);
  if (node.dtype() != DType::kI64 || bounds.fits(node, DType::kI32)) return std::nullopt;
  if (node.is<ir::Cast>() && is_float(in[0].dtype())) return abs(in[0].cast(DType::kF32)) > kLimit;
  const bool sums = node.is<ir::Reduce>() && node.as<ir::Reduce>()->kind == ReduceKind::kSum;
  if (!sums && !node.is(kAdd) && !node.is(kSub) && !node.is(kMul)) return std::nullopt;
  std::vector<Value> floats;
  floats.reserve(in.size());
  for (const Array operand : in) floats.push_back(operand.cast(DType::kF32));
  return abs(in[0].sibling(in[0].builder().emit(node.op(), floats))) > kLimit;
}

void require_int32_constants(const writers::Program& program) {
  using Limits = std::numeric_limits<int64_t>;
  ir::Obstacles obstacles;
  for (const Value node : program.graph().nodes) {
    if (node.dtype() != DType::kI64 || (!node.is<ir::Constant>() && !node.is<ir::Weight>())) continue;
    const Tensor data =
        node.is<ir::Weight>() ? program.weight(node) : Tensor::filled(node.as<ir::Constant>()->value, {});
    for (int64_t i = 0; i < data.count(); ++i) {
      const int64_t number = data.at(i).to_integer();
      if (std::in_range<int32_t>(number) || number == Limits::min() || number == Limits::max()) continue;
      obstacles.add(node.origin(),
                    fmt::format("it needs the integer {}, and TOSA 1.0 has none beyond 32 bits", number));
      break;
    }
  }
  obstacles.report();
}

}  // namespace lowbeam::mlir::tosa
