// Python's own operators on sizes and floats, conversions from a tensor to a number, and assertions.
#include <numeric>
#include "aten/ops/families.h"
#include "aten/ops/rounded_size.h"
#include "aten/promotion.h"

#include "aten/dims.h"

namespace lowbeam::aten {
namespace {

using OnSizes = Expr (*)(Expr, Expr);

Real on_reals(Builder& b, BinaryKind kind, const Item& x, const Item& y) {
  return {combine(b, kind, read<Operand>(b, x), read<Operand>(b, y), DType::kF64)};
}

Array as_float64(Builder& b, const Item& item) { return Array(b, read<Operand>(b, item).value).cast(DType::kF64); }

Condition holds_at_run_time(Array truth) {
  return {truth.builder().data_size(truth.cast(DType::kBool).cast(DType::kI64).reshape({}), {0, 1})};
}

void define_roundings(Operators& ops) {
  const auto rounding = [&](std::string_view schema, UnaryKind kind) {
    ops.define(schema, [=](Builder& b, const Item& x) {
      return x.as<Real>() != nullptr ? rounded_size(as_float64(b, x), kind) : read<Expr>(b, x);
    });
  };
  rounding("math.trunc | torch.sym_int (a)", UnaryKind::kTrunc);
  rounding("math.floor(a)", UnaryKind::kFloor);
  rounding("math.ceil(a)", UnaryKind::kCeil);
  rounding("builtins.round(a)", UnaryKind::kRound);
  const auto dividing = [&](std::string_view schema, OnSizes on_sizes, bool gives_remainder) {
    ops.define(schema, [=](Builder& b, const Item& x, const Item& y) -> Item {
      if (x.as<Real>() == nullptr && y.as<Real>() == nullptr) return on_sizes(read<Expr>(b, x), read<Expr>(b, y));
      const Array quotient = floor(as_float64(b, x) / as_float64(b, y));
      return Real{gives_remainder ? as_float64(b, x) - quotient * as_float64(b, y) : quotient};
    });
  };
  dividing("_operator.floordiv(a, b)", sym::floor_div, false);
  dividing("_operator.mod(a, b)", sym::mod, true);
  ops.define("_operator.lshift(a, b)", [](Expr x, Expr bits) { return x * sym::power(2, bits); });
  ops.define("_operator.rshift(a, b)", [](Expr x, Expr bits) { return sym::floor_div(x, sym::power(2, bits)); });
}

void require_as_recorded(Site& site, Expr condition, const std::string& message = "") {
  if (!site.misrecords().assertions.contains(condition)) site.builder().require(condition, message);
}

void define_assertions(Operators& ops) {
  ops.define("_assert_scalar(self, assert_msg)", [](Site& site, Condition x, const std::string& message) {
    require_as_recorded(site, x.holds,
                        // PyTorch's default message adds nothing.
                        message.starts_with("Runtime assertion failed") ? "" : message);
  });
  ops.define("_assert_async(self)", [](Builder& b, Array x) { b.require(holds_at_run_time(x).holds); });
  ops.define("_assert_async.msg(self, assert_msg)",
             [](Builder& b, Array x, const std::string& message) { b.require(holds_at_run_time(x).holds, message); });
  ops.define("sym_constrain_range | sym_constrain_range_for_size (size, min=None, max=None)",
             [](Site& site, Expr size, std::optional<Expr> min, std::optional<Expr> max) {
               if (min) require_as_recorded(site, sym::less_equal(*min, size));
               if (max) require_as_recorded(site, sym::less_equal(size, *max));
             });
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

  ops.define("_operator.pos(a)", [](const Item& x) { return x; });
  ops.define("_operator.abs(a)", [](Builder& b, const Item& x) -> Item {
    if (x.as<Real>() != nullptr) return Real{abs(as_float64(b, x))};
    return sym::max(read<Expr>(b, x), -read<Expr>(b, x));
  });
  ops.define("torch.sym_sum(a)",
             [](const Shape& terms) { return std::accumulate(terms.begin(), terms.end(), Expr(0)); });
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
    ops.define(schema, [=](Builder& b, const Item& x, const Item& y) {
      if (x.as<Real>() == nullptr && y.as<Real>() == nullptr) {
        return Condition{holds(read<Expr>(b, x), read<Expr>(b, y))};
      }
      // Comparing two floats is the same as comparing the sign of their difference with 0, unless one is NaN.
      const Array first = as_float64(b, x);
      const Array second = as_float64(b, y);
      const Array order = (first > second).cast(DType::kI64) - (first < second).cast(DType::kI64);
      const Expr are_numbers = holds_at_run_time((first == first) & (second == second)).holds;
      return Condition{sym::choose(are_numbers, holds(b.data_size(order, {-1, 1}), 0), holds(-1, 0) * holds(1, 0))};
    });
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
}

}  // namespace

void define_scalar(Operators& ops) {
  ops.define("item | _local_scalar_dense (self)", [](Builder& b, Array x) -> Item {
    if (is_float(x.dtype())) return Real{x.reshape({}).cast(DType::kF64)};
    if (x.dtype() == DType::kBool) return holds_at_run_time(x);
    return b.data_size(x.cast(DType::kI64).reshape({}));
  });
  ops.define("is_nonzero(self)", [](Array x) { return holds_at_run_time(x); });
  define_roundings(ops);
  define_assertions(ops);
  ops.define("sym_size.int(self, dim)",
             [](Builder& /*b*/, Value x, int64_t dim) { return ir::padded(x.shape(), 1)[axis_of(dim, x.rank())]; });
  ops.define("sym_numel(self)", [](Builder& /*b*/, Value x) { return sym::product(x.shape()); });
  define_numbers(ops);
  define_conditions(ops);
}

}  // namespace lowbeam::aten
