#include <cmath>

#include "aten/ops/families.h"
#include "aten/shapes.h"

namespace lowbeam::aten {
namespace {

using Dims = std::vector<int64_t>;
using MaybeDType = std::optional<DType>;

/// Applies `reduce` to `x`, in at least float32, and the axes that `dims` means.
Value reduction(Builder& b, Value x, const Dims& dims, bool keeps_axes, const auto& reduce) {
  const Axes axes = reduced_axes(dims, x.rank());
  const Value result = b.cast(reduce(b.widen(x), axes), x.dtype());
  return keeps_axes ? result : b.reshape(result, without_axes(result.shape(), axes));
}

Value accumulate(Builder& b, ReduceKind kind, Value self, const Dims& dims, bool keeps_axes, MaybeDType requested) {
  const DType dtype = requested.value_or(is_float(self.dtype()) ? self.dtype() : DType::kI64);
  return reduction(b, b.cast(self, dtype), dims, keeps_axes,
                   [&](Value x, const Axes& axes) { return b.reduce(kind, x, axes); });
}

Value mean(Builder& b, Value self, const Dims& dims, bool keeps_axes, MaybeDType dtype) {
  return reduction(b, b.cast(self, dtype.value_or(self.dtype())), dims, keeps_axes,
                   [&](Value x, const Axes& axes) { return b.mean(x, axes); });
}

Value extremum(Builder& b, ReduceKind kind, Value self, const Dims& dims, bool keeps_axes) {
  return reduction(b, self, dims, keeps_axes, [&](Value x, const Axes& axes) {
    for (const int axis : axes) b.require(sym::less(0, x.size(axis)));
    return b.reduce(kind, x, axes);
  });
}

Value spread(Builder& b, Value self, const Dims& dims, double correction, bool keeps_axes, bool takes_root) {
  return reduction(b, self, dims, keeps_axes, [&](Value x, const Axes& axes) {
    const Value centered = b.sub(x, b.broadcast(b.mean(x, axes), x.shape()));
    const Value squares = b.reduce(ReduceKind::kSum, b.mul(centered, centered), axes);
    Value count = b.size_like(squares, sym::product(ir::permuted(x.shape(), axes)));
    if (correction != 0) count = b.binary(BinaryKind::kMax, b.add(count, -correction), b.constant_like(count, 0));
    const Value variance = b.div(squares, count);
    return takes_root ? b.unary(UnaryKind::kSqrt, variance) : variance;
  });
}

Value vector_norm(Builder& b, Value self, double order, const Dims& dims, bool keeps_axes) {
  return reduction(b, self, dims, keeps_axes, [&](Value x, const Axes& axes) {
    const auto sum = [&](Value terms) { return b.reduce(ReduceKind::kSum, terms, axes); };
    const auto power = [&](Value base, double exponent) {
      return b.binary(BinaryKind::kPow, base, b.constant_like(base, exponent));
    };
    if (order == 2) return b.unary(UnaryKind::kSqrt, sum(b.mul(x, x)));
    if (order == 0) return sum(b.cast(b.cast(x, DType::kBool), x.dtype()));
    const Value magnitude = b.unary(UnaryKind::kAbs, x);
    if (order == 1) return sum(magnitude);
    if (std::isinf(order)) return b.reduce(order > 0 ? ReduceKind::kMax : ReduceKind::kMin, magnitude, axes);
    return power(sum(power(magnitude, order)), 1 / order);
  });
}

void define_sums(Operators& ops) {
  using enum ReduceKind;
  ops.define("sum(self, dtype=None)",
             [](Builder& b, Value x, MaybeDType dtype) { return accumulate(b, kSum, x, {}, false, dtype); });
  ops.define("sum.dim_IntList(self, dim, keepdim=False, dtype=None)",
             [](Builder& b, Value x, const Dims& dims, bool keep, MaybeDType dtype) {
               return accumulate(b, kSum, x, dims, keep, dtype);
             });
  ops.define("prod(self, dtype=None)",
             [](Builder& b, Value x, MaybeDType dtype) { return accumulate(b, kProduct, x, {}, false, dtype); });
  ops.define("prod.dim_int(self, dim, keepdim=False, dtype=None)",
             [](Builder& b, Value x, int64_t dim, bool keep, MaybeDType dtype) {
               return accumulate(b, kProduct, x, {dim}, keep, dtype);
             });
  ops.define("mean(self, dtype=None)",
             [](Builder& b, Value x, MaybeDType dtype) { return mean(b, x, {}, false, dtype); });
  ops.define(
      "mean.dim(self, dim, keepdim=False, dtype=None)",
      [](Builder& b, Value x, const Dims& dims, bool keep, MaybeDType dtype) { return mean(b, x, dims, keep, dtype); });
}

void define_extremum(Operators& ops, ReduceKind kind) {
  ops.define(fmt::format("{}(self)", name_of(kind)),
             [=](Builder& b, Value x) { return extremum(b, kind, x, {}, false); });
  ops.define(fmt::format("a{}(self, dim=[], keepdim=False)", name_of(kind)),
             [=](Builder& b, Value x, const Dims& dims, bool keep) { return extremum(b, kind, x, dims, keep); });
}

void define_quantifier(Operators& ops, std::string_view name, ReduceKind kind) {
  // Here alone, an empty list of dims means none of them.
  const auto quantify = [=](Builder& b, Value self, const std::optional<Dims>& dims, bool keep) {
    Value result = b.cast(self, DType::kBool);
    if (!dims || !dims->empty()) {
      result = reduction(b, result, dims.value_or(Dims()), keep,
                         [&](Value x, const Axes& axes) { return b.reduce(kind, x, axes); });
    }
    return self.dtype() == DType::kU8 ? b.cast(result, DType::kU8) : result;
  };
  ops.define(fmt::format("{}(self)", name), [=](Builder& b, Value x) { return quantify(b, x, std::nullopt, false); });
  ops.define(fmt::format("{}.dim(self, dim, keepdim=False)", name), quantify);
  ops.define(fmt::format("{}.dims(self, dim=None, keepdim=False)", name), quantify);
}

void define_spread(Operators& ops, std::string_view name, bool takes_root) {
  ops.define(fmt::format("{}(self, unbiased=True)", name),
             [=](Builder& b, Value x, double unbiased) { return spread(b, x, {}, unbiased, false, takes_root); });
  ops.define(fmt::format("{}.dim(self, dim, unbiased=True, keepdim=False)", name),
             [=](Builder& b, Value x, const Dims& dims, double unbiased, bool keep) {
               return spread(b, x, dims, unbiased, keep, takes_root);
             });
  ops.define(fmt::format("{}.correction(self, dim=None, correction=None, keepdim=False)", name),
             [=](Builder& b, Value x, const Dims& dims, std::optional<double> correction, bool keep) {
               return spread(b, x, dims, correction.value_or(1), keep, takes_root);
             });
}

}  // namespace

void define_reduction(Operators& ops) {
  define_sums(ops);
  define_extremum(ops, ReduceKind::kMin);
  define_extremum(ops, ReduceKind::kMax);
  define_quantifier(ops, "all", ReduceKind::kMin);
  define_quantifier(ops, "any", ReduceKind::kMax);
  define_spread(ops, "var", false);
  define_spread(ops, "std", true);
  ops.define("linalg_vector_norm(self, ord=2, dim=None, keepdim=False, dtype=None)",
             [](Builder& b, Value x, double order, const Dims& dims, bool keep, MaybeDType dtype) {
               return vector_norm(b, b.cast(x, dtype.value_or(x.dtype())), order, dims, keep);
             });
}

}  // namespace lowbeam::aten
