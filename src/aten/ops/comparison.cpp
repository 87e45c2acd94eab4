// Comparisons, logic, and the operators that choose between values.
#include "aten/dims.h"
#include "aten/ops/families.h"
#include "aten/ops/formulas.h"
#include "aten/promotion.h"

namespace lowbeam::aten {
namespace {

using enum BinaryKind;
using Bound = std::optional<Operand>;

Value clamp(Builder& b, Value x, Bound low, Bound high) {
  const DType dtype = result_type({x, low.value_or(x), high.value_or(x)});
  if (low) x = combine(b, kMax, x, *low, dtype);
  return high ? combine(b, kMin, x, *high, dtype) : x;
}

void define_relations(Operators& ops) {
  const auto relation = [&](std::string_view name, std::string_view alias, BinaryKind kind, bool is_mirrored = false) {
    const auto rule = [=](Builder& b, Operand x, Operand y) {
      return is_mirrored ? combine(b, kind, y, x) : combine(b, kind, x, y);
    };
    for (const std::string_view each : {name, alias}) {
      if (!each.empty()) ops.define(fmt::format("{0}.Tensor | {0}.Scalar (self, other)", each), rule);
    }
  };
  relation("eq", "", kEqual);
  relation("ne", "not_equal", kNotEqual);
  relation("lt", "less", kLess);
  relation("le", "less_equal", kLessEqual);
  relation("gt", "greater", kLess, true);
  relation("ge", "greater_equal", kLessEqual, true);
  ops.define("isnan(self)", [](Array x) { return is_nan(x); });
  ops.define("isinf(self)", [](Array x) { return is_infinite(x); });
  ops.define("isposinf(self)", [](Array x) { return is_infinite(x) & (x > 0); });
  ops.define("isneginf(self)", [](Array x) { return is_infinite(x) & (x < 0); });
  ops.define("isfinite(self)", [](Array x) { return ~(is_nan(x) | is_infinite(x)); });
  ops.define("isreal(self)", [](Array x) { return x.cast(DType::kBool).filled(1); });
  ops.define("isclose(self, other, rtol=1e-05, atol=1e-08, equal_nan=False)",
             [](Array first, Array second, double relative, double absolute, bool nan_is_equal) {
               const Array x = first.cast(float_type(first.dtype()));
               const Array y = second.cast(x.dtype());
               const Array close =
                   (first == second) | (~is_infinite(x - y) & (abs(x - y) <= absolute + abs(relative * y)));
               return nan_is_equal ? close | (is_nan(x) & is_nan(y)) : close;
             });
}

void define_logic(Operators& ops) {
  for (const BinaryKind kind : {kAnd, kOr, kXor}) {
    const std::string_view name = name_of(kind);
    ops.define(
        fmt::format("bitwise_{0}.Tensor | bitwise_{0}.Scalar | __{0}__.Tensor | __{0}__.Scalar (self, other)", name),
        [=](Builder& b, Operand x, Operand y) { return combine(b, kind, x, y); });
    ops.define(fmt::format("logical_{}(self, other)", name),
               [=](Builder& b, Value x, Value y) { return combine(b, kind, x, y, DType::kBool); });
  }
  ops.define("bitwise_not(self)", [](Builder& b, Value x) { return b.unary(UnaryKind::kNot, x); });
  ops.define("logical_not(self)",
             [](Builder& b, Value x) { return b.unary(UnaryKind::kNot, b.cast(x, DType::kBool)); });
}

void define_choices(Operators& ops) {
  ops.define("where.self | where.ScalarSelf | where.ScalarOther | where.Scalar (condition, self, other)",
             [](Builder& b, Value condition, Operand yes, Operand no) {
               return where(b, condition, yes, no, result_type({yes, no}));
             });
  ops.define("masked_fill.Scalar | masked_fill.Tensor (self, mask, value)",
             [](Builder& b, Value x, Value mask, Operand value) { return where(b, mask, value, x, x.dtype()); });

  ops.define("maximum | max.other (self, other)", [](Builder& b, Value x, Value y) { return combine(b, kMax, x, y); });
  ops.define("minimum | min.other (self, other)", [](Builder& b, Value x, Value y) { return combine(b, kMin, x, y); });
  ops.define("clamp | clamp.Tensor | clip | clip.Tensor (self, min=None, max=None)",
             [](Builder& b, Value x, Bound low, Bound high) { return clamp(b, x, low, high); });
  ops.define("clamp_min | clamp_min.Tensor (self, min)",
             [](Builder& b, Value x, Operand low) { return clamp(b, x, low, {}); });
  ops.define("clamp_max | clamp_max.Tensor (self, max)",
             [](Builder& b, Value x, Operand high) { return clamp(b, x, {}, high); });

  ops.define("fmax(self, other)", Promotion::kCommon,
             [](Array x, Array y) { return where(is_nan(y) | (x > y), x, y); });
  ops.define("fmin(self, other)", Promotion::kCommon,
             [](Array x, Array y) { return where(is_nan(y) | (x < y), x, y); });
  ops.define("heaviside(self, values)",
             [](Array x, Array at_zero) { return where(x == 0, at_zero, (x > 0).cast(x.dtype())); });
  using Number = std::optional<double>;
  ops.define("nan_to_num(self, nan=None, posinf=None, neginf=None)", [](Array x, Number nan, Number high, Number low) {
    if (!is_float(x.dtype())) return x;
    const double lowest = Scalar::lowest(x.dtype()).to_double();
    const Array finite = where(x == kInfinity, high.value_or(-lowest), where(x == -kInfinity, low.value_or(lowest), x));
    return where(is_nan(x), nan.value_or(0), finite);
  });
  for (const bool is_lower : {true, false}) {
    ops.define(is_lower ? "tril(self, diagonal=0)" : "triu(self, diagonal=0)", [=](Builder& b, Value x, Expr diagonal) {
      if (x.rank() < 2) fail("it takes matrices");
      const Shape matrix = ir::trailing(x.shape(), 2);
      const Value column = b.iota(matrix, 1);
      const Value edge = b.add(b.iota(matrix, 0), b.size_like(column, diagonal));
      const Value is_kept = is_lower ? b.binary(kLessEqual, column, edge) : b.binary(kLessEqual, edge, column);
      return where(b, is_kept, x, Operand::number(b, 0), x.dtype());
    });
  }
}

}  // namespace

void define_comparison(Operators& ops) {
  define_relations(ops);
  define_logic(ops);
  define_choices(ops);
}

}  // namespace lowbeam::aten
