// The kinds of elementwise operation and reduction. `element_math.h` says what each computes.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "base/dtype.h"

namespace lowbeam {

// clang-format off
enum class UnaryKind : uint8_t {
  kNeg, kAbs, kNot, kFloor, kCeil, kRound, kTrunc, kSqrt, kRsqrt, kExp, kExpm1, kLog, kLog1p, kSin, kCos, kTan, kTanh,
  kErf, kSigmoid, kAtan,
};
enum class BinaryKind : uint8_t {
  kAdd, kSub, kMul, kDiv, kRem, kPow, kMin, kMax, kAnd, kOr, kXor, kEqual, kNotEqual, kLess, kLessEqual,
};
enum class ReduceKind : uint8_t { kSum, kProduct, kMin, kMax };

/// The name of each kind, in the order of its enumeration.
constexpr auto names_of(UnaryKind /*any*/) {
  return std::to_array<std::string_view>({
    "neg", "abs", "not", "floor", "ceil", "round", "trunc", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "sin", "cos",
    "tan", "tanh", "erf", "sigmoid", "atan"});
}
constexpr auto names_of(BinaryKind /*any*/) {
  return std::to_array<std::string_view>({
    "add", "sub", "mul", "div", "rem", "pow", "min", "max", "and", "or", "xor", "equal", "not_equal", "less", "less_equal"});
}
// clang-format on
constexpr auto names_of(ReduceKind /*any*/) {
  return std::to_array<std::string_view>({"sum", "product", "min", "max"});
}

template <class Kind>
concept NamedKind = requires(Kind kind) {
  names_of(kind);
};

template <NamedKind Kind>
constexpr std::string_view name_of(Kind kind) {
  return names_of(kind)[static_cast<size_t>(kind)];
}

/// A comparison gives bool; every other kind gives the type of its operands.
constexpr bool is_comparison(BinaryKind kind) { return kind >= BinaryKind::kEqual; }

/// The operation that a reduction repeats.
constexpr BinaryKind step_of(ReduceKind kind) {
  constexpr std::array kSteps = {BinaryKind::kAdd, BinaryKind::kMul, BinaryKind::kMin, BinaryKind::kMax};
  return kSteps[static_cast<size_t>(kind)];
}

bool is_defined_on(UnaryKind kind, DType dtype);
bool is_defined_on(BinaryKind kind, DType dtype);

}  // namespace lowbeam
