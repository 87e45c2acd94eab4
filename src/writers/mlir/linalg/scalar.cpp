#include "writers/mlir/linalg/scalar.h"

#include <algorithm>

#include "base/float8.h"
#include "writers/mlir/syntax.h"

namespace lowbeam::mlir::linalg {
namespace {

using enum BinaryKind;
using enum UnaryKind;

std::string float_unary(Function& f, UnaryKind kind, const std::string& x, DType dtype) {
  const auto call = [&](std::string_view name) { return f.op("{} {} : {}", name, x, type_text(dtype)); };
  switch (kind) {
    case kNeg: return call("arith.negf");
    case kAbs: return call("math.absf");
    case kRound: return call("math.roundeven");
    case kTrunc:
      return f.op("math.copysign {}, {} : {}", float_unary(f, kFloor, call("math.absf"), dtype), x, type_text(dtype));
    case kSigmoid: {
      const std::string one = scalar_constant(f, {dtype, 1});
      return scalar_binary(f, kDiv, one,
                           scalar_binary(f, kAdd, one, float_unary(f, kExp, call("arith.negf"), dtype), dtype), dtype);
    }
    default: return call(fmt::format("math.{}", name_of(kind)));
  }
}

/// The operation, with its predicate if it has one.
std::string binary_text(BinaryKind kind, DType dtype) {
  constexpr std::array kOnFloats = {"arith.addf",
                                    "arith.subf",
                                    "arith.mulf",
                                    "arith.divf",
                                    "arith.remf",
                                    "math.powf",
                                    "arith.minimumf",
                                    "arith.maximumf",
                                    "",
                                    "",
                                    "",
                                    "arith.cmpf oeq,",
                                    "arith.cmpf une,",
                                    "arith.cmpf olt,",
                                    "arith.cmpf ole,"};
  constexpr std::array kOnIntegers = {
      "arith.addi", "arith.subi",     "arith.muli",     "arith.div#i",     "arith.rem#i",
      "",           "arith.min#i",    "arith.max#i",    "arith.andi",      "arith.ori",
      "arith.xori", "arith.cmpi eq,", "arith.cmpi ne,", "arith.cmpi #lt,", "arith.cmpi #le,"};
  static_assert(kOnFloats.size() == names_of(BinaryKind{}).size() && kOnIntegers.size() == kOnFloats.size());
  if (dtype == DType::kBool && (kind == kMin || kind == kMax)) kind = kind == kMin ? kAnd : kOr;
  std::string text = (is_float(dtype) ? kOnFloats : kOnIntegers)[static_cast<size_t>(kind)];
  std::ranges::replace(text, '#', is_unsigned(dtype) ? 'u' : 's');
  return text;
}

/// Rounds with integer arithmetic, since IREE does not round every `arith.truncf` to bfloat16 as PyTorch does.
std::string round_to_bfloat16(Function& f, const std::string& x) {
  const auto with = [&](std::string_view name, const std::string& value, int number) {
    return f.op("arith.{} {}, {} : i32", name, value, scalar_constant(f, {DType::kI32, number}));
  };
  const std::string bits = f.op("arith.bitcast {} : f32 to i32", x);
  const std::string half_up = with("addi", with("andi", with("shrui", bits, 16), 1), 0x7FFF);
  const std::string rounded = with("shrui", scalar_binary(f, kAdd, bits, half_up, DType::kI32), 16);
  const std::string is_nan = scalar_binary(f, kNotEqual, x, x, DType::kF32);
  const std::string result =
      f.op("arith.select {}, {}, {} : i32", is_nan, scalar_constant(f, {DType::kI32, 0x7FC0}), rounded);
  return f.op("arith.bitcast {} : i16 to bf16", scalar_cast(f, result, DType::kI32, DType::kI16));
}

/// IREE turns a subnormal that rounds up to the least normal number into 0, so subnormals are rounded beforehand.
std::string round_to_float8(Function& f, std::string x, DType dtype) {
  const bool saturates = dtype == DType::kF8E4M3;
  const auto with = [&](BinaryKind kind, const std::string& value, double number) {
    return scalar_binary(f, kind, value, scalar_constant(f, {DType::kF32, number}), DType::kF32);
  };
  const double step = saturates ? 0x1p-9 : 0x1p-16;
  const std::string is_subnormal = with(kLess, float_unary(f, kAbs, x, DType::kF32), saturates ? 0x1p-6 : 0x1p-14);
  const std::string rounded = with(kMul, float_unary(f, kRound, with(kDiv, x, step), DType::kF32), step);
  x = f.op("arith.select {}, {}, {} : f32", is_subnormal, rounded, x);
  if (saturates) x = with(kMax, with(kMin, x, Float8E4M3::kLargest), -Float8E4M3::kLargest);
  return f.op("arith.truncf {} : f32 to {}", x, type_text(dtype));
}

/// Squares and multiplies, once for each bit of the exponent, since IREE cannot lower `math.ipowi`.
std::string integer_power(Function& f, const std::string& base, const std::string& exponent, DType dtype) {
  const std::string_view type = type_text(dtype);
  const std::string zero = scalar_constant(f, {dtype, 0});
  const std::string one = scalar_constant(f, {dtype, 1});
  std::string result = one;
  std::string square = base;
  std::string bits = exponent;
  for (int bit = 0; bit < 8 * size_of(dtype); ++bit) {
    const std::string is_set = f.op("arith.trunci {} : {} to i1", bits, type);
    result = scalar_binary(f, kMul, result, f.op("arith.select {}, {}, {} : {}", is_set, square, one, type), dtype);
    square = scalar_binary(f, kMul, square, square, dtype);
    bits = f.op("arith.shrui {}, {} : {}", bits, one, type);
  }
  // A negative power truncates to 0, unless the base is 1 or -1.
  const std::string is_negative = scalar_binary(f, kLess, exponent, zero, dtype);
  const std::string is_fraction = scalar_binary(f, kNotEqual, scalar_unary(f, kAbs, base, dtype), one, dtype);
  return f.op("arith.select {}, {}, {} : {}", scalar_binary(f, kAnd, is_negative, is_fraction, DType::kBool), zero,
              result, type);
}

}  // namespace

std::string scalar_constant(Function& f, Scalar value) { return f.op("arith.constant {}", literal(value)); }

std::string scalar_cast(Function& f, const std::string& x, DType from, DType to) {
  const auto convert = [&](std::string_view name) {
    return f.op("arith.{} {} : {} to {}", name, x, type_text(from), type_text(to));
  };
  const auto through = [&](DType middle) { return scalar_cast(f, scalar_cast(f, x, from, middle), middle, to); };
  if (type_text(from) == type_text(to)) return x;
  if ((is_narrow_float(from) && to != DType::kF32) || (is_narrow_float(to) && from != DType::kF32)) {
    return through(DType::kF32);
  }
  if (to == DType::kBool) return scalar_binary(f, kNotEqual, x, scalar_constant(f, {from, 0}), from);
  if (to == DType::kBF16) return round_to_bfloat16(f, x);
  if (is_float8(to)) return round_to_float8(f, x, to);
  const bool widens = from == DType::kBool || size_of(to) > size_of(from);
  if (is_float(from) && is_float(to)) return convert(widens ? "extf" : "truncf");
  if (is_float(to)) return convert(is_unsigned(from) ? "uitofp" : "sitofp");
  if (is_float(from) && to == DType::kU32) return through(DType::kI64);
  if (is_float(from) && to == DType::kU64) {
    const std::string is_negative = scalar_binary(f, kLess, x, scalar_constant(f, {from, 0}), from);
    return f.op("arith.select {}, {}, {} : i64", is_negative, convert("fptosi"), convert("fptoui"));
  }
  if (is_float(from)) return size_of(to) < 4 ? through(DType::kI32) : convert("fptosi");  // so that it wraps
  if (!widens) return convert("trunci");
  return convert(is_unsigned(from) ? "extui" : "extsi");
}

std::string scalar_unary(Function& f, UnaryKind kind, const std::string& x, DType dtype) {
  if (is_float(dtype)) {
    const DType wide = compute_type(dtype);
    return scalar_cast(f, float_unary(f, kind, scalar_cast(f, x, dtype, wide), wide), wide, dtype);
  }
  if (kind == kNot) return scalar_binary(f, kXor, x, scalar_constant(f, {dtype, -1}), dtype);
  if (kind == kNeg) return scalar_binary(f, kSub, scalar_constant(f, {dtype, 0}), x, dtype);
  return is_unsigned(dtype) ? x : f.op("math.absi {} : {}", x, type_text(dtype));
}

// IREE fills a vector's unused lanes with -0.0 when it reduces with `arith.maximumf`, so min and max use a select.
std::string scalar_step(Function& f, ReduceKind kind, const std::string& x, const std::string& total, DType dtype) {
  if (!is_float(dtype) || kind < ReduceKind::kMin) return scalar_binary(f, step_of(kind), x, total, dtype);
  const std::string is_better =
      kind == ReduceKind::kMin ? scalar_binary(f, kLess, x, total, dtype) : scalar_binary(f, kLess, total, x, dtype);
  const std::string wins = scalar_binary(f, kOr, is_better, scalar_binary(f, kNotEqual, x, x, dtype), DType::kBool);
  return f.op("arith.select {}, {}, {} : {}", wins, x, total, type_text(dtype));
}

std::string scalar_binary(Function& f, BinaryKind kind, const std::string& a, const std::string& b, DType dtype) {
  if (kind == kPow && is_integer(dtype)) return integer_power(f, a, b, dtype);
  const DType wide = is_half(dtype) ? DType::kF32 : dtype;
  const std::string left = scalar_cast(f, a, dtype, wide);
  std::string right = scalar_cast(f, b, dtype, wide);
  if ((kind == kDiv || kind == kRem) && is_integer(dtype)) {  // IREE also divides the zeros in a vector's unused lanes
    const std::string is_zero = scalar_binary(f, kEqual, right, scalar_constant(f, {dtype, 0}), dtype);
    right = f.op("arith.select {}, {}, {} : {}", is_zero, scalar_constant(f, {dtype, 1}), right, type_text(dtype));
  }
  const std::string result = f.op("{} {}, {} : {}", binary_text(kind, wide), left, right, type_text(wide));
  return is_comparison(kind) ? result : scalar_cast(f, result, wide, dtype);
}

}  // namespace lowbeam::mlir::linalg
