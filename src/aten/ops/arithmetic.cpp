#include "aten/ops/arithmetic.h"
#include "aten/ops/families.h"
#include "aten/promotion.h"

namespace lowbeam::aten {
namespace {

using enum BinaryKind;

/// When a Python number meets a half-precision tensor, it keeps float32 precision, and only the result is rounded.
Value arithmetic(Builder& b, BinaryKind kind, Operand x, Operand y, DType dtype) {
  const auto would_lose_digits = [&](const Operand& operand) {
    const std::optional<double> number = operand.value.number();
    return operand.is_number && !(number && Scalar(dtype, *number).to_double() == *number);
  };
  if (is_half(dtype) && (would_lose_digits(x) || would_lose_digits(y))) {
    return b.cast(combine(b, kind, x, y, DType::kF32), dtype);
  }
  if (dtype == DType::kBool && (kind == kAdd || kind == kMul)) kind = kind == kAdd ? kOr : kAnd;
  return combine(b, kind, x, y, dtype);
}

/// x + alpha * y, or x - alpha * y.
Value scaled_sum(Builder& b, BinaryKind kind, Operand x, Operand y, Operand alpha) {
  const DType dtype = result_type({x, y});
  if (alpha.value.number() == 1) return arithmetic(b, kind, x, y, dtype);
  const DType wide = compute_type(dtype);
  return b.cast(arithmetic(b, kind, x, arithmetic(b, kMul, y, alpha, wide), wide), dtype);
}

/// Where the remainder that C gives and the divisor differ in sign, C rounded the quotient up.
Value was_rounded_up(Builder& b, Value remainder, Value divisor) {
  const Value zero = b.constant_like(divisor, 0);
  const Value is_inexact = b.binary(kNotEqual, remainder, zero);
  const Value is_negative = b.binary(kLess, remainder, zero);
  return b.binary(kAnd, is_inexact, b.binary(kXor, is_negative, b.binary(kLess, divisor, zero)));
}

Value floor_remainder(Builder& b, Value x, Value y) {
  const Value remainder = b.binary(kRem, x, y);
  const Value is_off = was_rounded_up(b, remainder, y);
  return b.select(is_off, b.add(remainder, y), remainder);
}

Value floor_quotient(Builder& b, Value x, Value y) {
  const Value remainder = b.binary(kRem, x, y);
  const Value excess = b.cast(was_rounded_up(b, remainder, y), x.dtype());
  const Value quotient = b.div(x, y);
  if (!is_float(x.dtype())) return b.sub(quotient, excess);
  // floor(x / y) would be wrong where the division rounds up to a whole number, as 1 / 0.1 does.
  const Value floored = b.unary(UnaryKind::kRound, b.sub(b.div(b.sub(x, remainder), y), excess));
  return b.select(b.binary(kEqual, y, b.constant_like(y, 0)), quotient, floored);
}

Value divide(Builder& b, Operand x, Operand y, const std::optional<std::string>& rounding) {
  const DType dtype = result_type({x, y});
  if (!rounding) return arithmetic(b, kDiv, x, y, float_type(dtype));
  if (rounding == "trunc") {
    const Value quotient = arithmetic(b, kDiv, x, y, dtype);
    return is_float(dtype) ? b.unary(UnaryKind::kTrunc, quotient) : quotient;
  }
  if (rounding != "floor") fail("its rounding mode must be 'trunc' or 'floor'");
  const std::vector<Value> wide = unify(b, {x, y}, is_half(dtype) ? DType::kF32 : dtype);
  return b.cast(floor_quotient(b, wide[0], wide[1]), dtype);
}

Value power(Builder& b, Operand base, Operand exponent) {
  const DType dtype = result_type({base, exponent});
  const std::optional<double> n = exponent.is_number ? exponent.value.number() : std::nullopt;
  if (!n || base.is_number || !is_float(dtype)) return arithmetic(b, kPow, base, exponent, dtype);
  // PyTorch special-cases these exponents. That matters for sqrt(-inf), and for speed.
  const Value x = b.cast(base.value, dtype);
  if (n == 2) return b.mul(x, x);
  if (n == 0.5) return b.unary(UnaryKind::kSqrt, x);
  if (n == -0.5) return b.unary(UnaryKind::kRsqrt, x);
  if (n == 3) return b.cast(b.mul(b.mul(b.widen(x), b.widen(x)), b.widen(x)), dtype);
  return arithmetic(b, kPow, x, exponent, dtype);
}

/// x + value * (y * z), or with y / z.
Value add_scaled(Builder& b, BinaryKind kind, Value x, Value y, Value z, Operand value) {
  const DType dtype = result_type({x, y, z});
  const DType wide = compute_type(dtype);
  return b.cast(combine(b, kAdd, x, combine(b, kind, combine(b, kMul, value, y, wide), z, wide), wide), dtype);
}

}  // namespace

Array floor_or_true_quotient(Array x, Array y) {
  return is_float(x.dtype()) ? x / y : x.sibling(floor_quotient(x.builder(), x, y));
}

void define_arithmetic(Operators& ops) {
  ops.define("add.Tensor | add.Scalar (self, other, alpha=1)",
             [](Builder& b, Operand x, Operand y, Operand alpha) { return scaled_sum(b, kAdd, x, y, alpha); });
  ops.define("sub.Tensor | sub.Scalar | subtract.Tensor | subtract.Scalar (self, other, alpha=1)",
             [](Builder& b, Operand x, Operand y, Operand alpha) { return scaled_sum(b, kSub, x, y, alpha); });
  ops.define("rsub.Tensor | rsub.Scalar (self, other, alpha=1)",
             [](Builder& b, Operand x, Operand y, Operand alpha) { return scaled_sum(b, kSub, y, x, alpha); });
  ops.define("mul.Tensor | mul.Scalar | multiply.Tensor | multiply.Scalar (self, other)",
             [](Builder& b, Operand x, Operand y) {
               return arithmetic(b, kMul, x, y, result_type({x, y}));
             });

  ops.define(
      "div.Tensor | div.Scalar | divide.Tensor | divide.Scalar | true_divide.Tensor | true_divide.Scalar (self, other)",
      [](Builder& b, Operand x, Operand y) { return divide(b, x, y, std::nullopt); });
  ops.define(
      "div.Tensor_mode | div.Scalar_mode | divide.Tensor_mode | divide.Scalar_mode (self, other, rounding_mode)",
      [](Builder& b, Operand x, Operand y, const std::optional<std::string>& mode) { return divide(b, x, y, mode); });
  ops.define("floor_divide | floor_divide.Scalar (self, other)",
             [](Builder& b, Operand x, Operand y) { return divide(b, x, y, "floor"); });
  ops.define("fmod.Tensor | fmod.Scalar (self, other)",
             [](Builder& b, Operand x, Operand y) { return combine(b, kRem, x, y); });
  ops.define("remainder.Tensor | remainder.Scalar | remainder.Scalar_Tensor (self, other)",
             [](Builder& b, Operand x, Operand y) {
               const std::vector<Value> both = unify(b, {x, y}, result_type({x, y}));
               return floor_remainder(b, both[0], both[1]);
             });

  ops.define("pow.Tensor_Tensor | pow.Tensor_Scalar | pow.Scalar (self, exponent)",
             [](Builder& b, Operand base, Operand exponent) { return power(b, base, exponent); });
  ops.define("addcmul(self, tensor1, tensor2, value=1)",
             [](Builder& b, Value x, Value y, Value z, Operand value) { return add_scaled(b, kMul, x, y, z, value); });
  ops.define("addcdiv(self, tensor1, tensor2, value=1)",
             [](Builder& b, Value x, Value y, Value z, Operand value) { return add_scaled(b, kDiv, x, y, z, value); });
  ops.define("float_power.Tensor_Tensor | float_power.Tensor_Scalar | float_power.Scalar (self, exponent)",
             [](Builder& b, Operand base, Operand exponent) { return combine(b, kPow, base, exponent, DType::kF64); });
  ops.define("lerp.Scalar | lerp.Tensor (self, end, weight)", Promotion::kFloat,
             [](Array start, Array end, Operand given) {
               // Interpolate from the nearer end, as PyTorch does.
               const Array weight = start.sibling(given.value).cast(start.dtype());
               return where(abs(weight) < 0.5, start + weight * (end - start), end - (end - start) * (1 - weight));
             });
}

}  // namespace lowbeam::aten
