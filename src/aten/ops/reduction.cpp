#include <cmath>

#include "aten/dims.h"
#include "aten/ops/families.h"
#include "aten/ops/formulas.h"
#include "ir/statistics.h"

namespace lowbeam::aten {
namespace {

/// Applies `reduce` to `x` over the axes that `dims` names, in at least float32.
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

Value variance_or_std(Builder& b, Value self, const Dims& dims, double correction, bool keeps_axes, bool takes_root) {
  return reduction(b, self, dims, keeps_axes, [&](Value x, const Axes& axes) {
    return (takes_root ? ir::standard_deviation : ir::variance)({b, x}, axes, correction).value();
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
  // For `all` and `any` only, an empty list of dims reduces no axis.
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

/// `std_mean` and `var_mean` have the mean as one more result.
void define_variance(Operators& ops, std::string_view name, bool takes_root) {
  const auto both = [=](Builder& b, Value x, const Dims& dims, std::optional<double> correction, bool keep) {
    return List{variance_or_std(b, x, dims, correction.value_or(1), keep, takes_root),
                mean(b, x, dims, keep, std::nullopt)};
  };
  ops.define(fmt::format("{0} | {0}_mean (self, unbiased=True)", name),
             [=](Builder& b, Value x, double unbiased) { return both(b, x, {}, unbiased, false); });
  ops.define(fmt::format("{0}.dim | {0}_mean.dim (self, dim, unbiased=True, keepdim=False)", name), both);
  ops.define(fmt::format("{0}.correction | {0}_mean.correction (self, dim=None, correction=None, keepdim=False)", name),
             both);
}

/// The sums that count, skip or weigh their terms.
void define_counts(Operators& ops) {
  const auto sum = [](Array x, const Dims& dims, bool keep, MaybeDType dtype) {
    return x.sibling(accumulate(x.builder(), ReduceKind::kSum, x, dims, keep, dtype));
  };
  const auto sum_of_numbers = [=](Array x, const Dims& dims, bool keep, MaybeDType dtype) {
    return sum(where(is_nan(x), 0, x), dims, keep, dtype);
  };
  ops.define("nansum(self, dim=None, keepdim=False, dtype=None)", sum_of_numbers);
  ops.define("nanmean(self, dim=None, keepdim=False, dtype=None)", [=](Array x, const Dims& dims, bool keep,
                                                                       MaybeDType requested) {
    const DType dtype = requested.value_or(x.dtype());
    return (sum_of_numbers(x, dims, keep, compute_type(dtype)) / sum(~is_nan(x), dims, keep, compute_type(dtype)))
        .cast(dtype);
  });
  const auto count_nonzero = [=](Array x, const Dims& dims) { return sum(x != 0, dims, false, std::nullopt); };
  ops.define("count_nonzero(self, dim=None)", count_nonzero);
  ops.define("count_nonzero.dim_IntList(self, dim)", count_nonzero);
  ops.define("logsumexp | special_logsumexp (self, dim, keepdim=False)", Promotion::kFloat,
             [](Builder& b, Value self, const Dims& dims, bool keep) {
               return reduction(b, self, dims, keep, [&](Value value, const Axes& axes) {
                 const Array x(b, value);
                 const Array shift = where(is_infinite(x.max(axes)), 0, x.max(axes));
                 return log(exp(x - shift).sum(axes)) + shift;
               });
             });
  ops.define("sum_to_size(self, size)", [=](Array x, const Shape& shape) {
    Dims dims;
    for (const int axis : ir::all_axes(x.rank())) {
      const int64_t kept = axis - x.rank() + std::ssize(shape);
      if (kept < 0 || (shape[kept] == 1 && x.size(axis) != 1)) dims.push_back(axis);
    }
    return dims.empty() && !shape.empty() ? x : sum(x, dims, true, {}).reshape(shape);
  });
  ops.define("aminmax(self, dim=None, keepdim=False)", [](Builder& b, Value x, const Dims& dims, bool keep) {
    return List{extremum(b, ReduceKind::kMin, x, dims, keep), extremum(b, ReduceKind::kMax, x, dims, keep)};
  });
}

}  // namespace

void define_reduction(Operators& ops) {
  define_sums(ops);
  define_extremum(ops, ReduceKind::kMin);
  define_extremum(ops, ReduceKind::kMax);
  define_quantifier(ops, "all", ReduceKind::kMin);
  define_quantifier(ops, "any", ReduceKind::kMax);
  define_variance(ops, "var", false);
  define_variance(ops, "std", true);
  define_counts(ops);
}

}  // namespace lowbeam::aten
