// Comparisons, logic, and the operators that choose between values.
#include "aten/ops/families.h"
#include "aten/promotion.h"
#include "aten/shapes.h"

namespace lowbeam::aten {
namespace {

using enum BinaryKind;
using Bound = std::optional<Operand>;

Value clamp(Builder& b, Value x, Bound low, Bound high) {
  const DType dtype = result_type({x, low.value_or(x), high.value_or(x)});
  if (low) x = combine(b, kMax, x, *low, dtype);
  return high ? combine(b, kMin, x, *high, dtype) : x;
}

Value is_infinite(Builder& b, Value x) {
  if (!is_float(x.dtype())) return b.constant({DType::kBool, false}, x.shape());
  return b.binary(kEqual, b.unary(UnaryKind::kAbs, x), b.constant_like(x, std::numeric_limits<double>::infinity()));
}

void define_relations(Operators& ops) {
  const auto relation = [&](std::string_view name, BinaryKind kind, bool is_mirrored = false) {
    ops.define(fmt::format("{0}.Tensor | {0}.Scalar (self, other)", name), [=](Builder& b, Operand x, Operand y) {
      return is_mirrored ? combine(b, kind, y, x) : combine(b, kind, x, y);
    });
  };
  relation("eq", kEqual);
  relation("ne", kNotEqual);
  relation("lt", kLess);
  relation("le", kLessEqual);
  relation("gt", kLess, true);
  relation("ge", kLessEqual, true);

  ops.define("isnan(self)", [](Builder& b, Value x) { return b.binary(kNotEqual, x, x); });
  ops.define("isinf(self)", [](Builder& b, Value x) { return is_infinite(b, x); });
  ops.define("isfinite(self)", [](Builder& b, Value x) {
    const Value is_number = b.binary(kEqual, x, x);
    return b.binary(kAnd, is_number, b.unary(UnaryKind::kNot, is_infinite(b, x)));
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
