// Python's own operators, on sizes and on the floats computed from them, and assertions about sizes.
#include "aten/ops/families.h"
#include "aten/promotion.h"
#include "aten/shapes.h"

namespace lowbeam::aten {
namespace {

using OnSizes = Expr (*)(Expr, Expr);

Real on_reals(Builder& b, BinaryKind kind, const Item& x, const Item& y) {
  return {combine(b, kind, read<Operand>(b, x), read<Operand>(b, y), DType::kF64)};
}

void define_numbers(Operators& ops) {
  const auto arithmetic = [&](std::string_view schema, BinaryKind kind, OnSizes on_sizes) {
    ops.define(schema, [=](Builder& b, const Item& x, const Item& y) -> Item {
      if (x.as<Real>() != nullptr || y.as<Real>() != nullptr) return on_reals(b, kind, x, y);
      return on_sizes(read<Expr>(b, x), read<Expr>(b, y));
    });
  };
  arithmetic("_operator.add(a, b)", BinaryKind::kAdd, [](Expr x, Expr y) { return x + y; });
  arithmetic("_operator.sub(a, b)", BinaryKind::kSub, [](Expr x, Expr y) { return x - y; });
  arithmetic("_operator.mul(a, b)", BinaryKind::kMul, [](Expr x, Expr y) { return x * y; });
  arithmetic("_operator.pow(a, b)", BinaryKind::kPow, sym::power);
  arithmetic("torch.sym_min(a, b)", BinaryKind::kMin, sym::min);
  arithmetic("torch.sym_max(a, b)", BinaryKind::kMax, sym::max);

  ops.define("_operator.floordiv(a, b)", [](Builder& /*b*/, Expr x, Expr y) { return sym::floor_div(x, y); });
  ops.define("_operator.mod(a, b)", [](Builder& /*b*/, Expr x, Expr y) { return sym::mod(x, y); });
  ops.define("_operator.neg(a)", [](Builder& b, const Item& x) -> Item {
    if (const Real* real = x.as<Real>()) return Real{b.unary(UnaryKind::kNeg, real->value)};
    return -read<Expr>(b, x);
  });
  ops.define("_operator.truediv(a, b)",
             [](Builder& b, const Item& x, const Item& y) { return on_reals(b, BinaryKind::kDiv, x, y); });
  ops.define("torch.sym_float(a)", [](Builder& b, Operand x) { return Real{b.cast(x.value, DType::kF64)}; });
  ops.define("torch._sym_sqrt(a)",
             [](Builder& b, Operand x) { return Real{b.unary(UnaryKind::kSqrt, b.cast(x.value, DType::kF64))}; });
}

void define_conditions(Operators& ops) {
  const auto relation = [&](std::string_view schema, OnSizes holds) {
    ops.define(schema, [=](Builder& /*b*/, Expr x, Expr y) { return Condition{holds(x, y)}; });
  };
  relation("_operator.eq(a, b)", sym::equal);
  relation("_operator.ne(a, b)", [](Expr x, Expr y) { return 1 - sym::equal(x, y); });
  relation("_operator.lt(a, b)", sym::less);
  relation("_operator.le(a, b)", sym::less_equal);
  relation("_operator.gt(a, b)", [](Expr x, Expr y) { return sym::less(y, x); });
  relation("_operator.ge(a, b)", [](Expr x, Expr y) { return sym::less_equal(y, x); });

  const auto connective = [&](std::string_view schema, OnSizes holds) {
    ops.define(schema, [=](Builder& /*b*/, const Item& x, const Item& y) {
      if (x.as<Condition>() == nullptr || y.as<Condition>() == nullptr) {
        fail("bitwise operations on sizes are not supported");
      }
      return Condition{holds(x.as<Condition>()->holds, y.as<Condition>()->holds)};
    });
  };
  connective("_operator.and_(a, b)", sym::both);
  connective("_operator.or_(a, b)", sym::either);
  ops.define("torch.sym_not(a)", [](Builder& /*b*/, Condition x) { return Condition{1 - x.holds}; });
  ops.define("torch.sym_ite(b, t, f)",
             [](Builder& /*b*/, Condition x, Expr yes, Expr no) { return sym::choose(x.holds, yes, no); });
  ops.define("_assert_scalar(self, assert_msg)", [](Builder& b, Condition x, Ignored) { b.require(x.holds); });
}

}  // namespace

void define_scalar(Operators& ops) {
  ops.define("sym_size.int(self, dim)",
             [](Builder& /*b*/, Value x, int64_t dim) { return ir::padded(x.shape(), 1)[axis_of(dim, x.rank())]; });
  ops.define("sym_numel(self)", [](Builder& /*b*/, Value x) { return sym::product(x.shape()); });
  define_numbers(ops);
  define_conditions(ops);
}

}  // namespace lowbeam::aten
