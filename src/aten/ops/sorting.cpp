// Operators that rank the elements along an axis. The helpers work on the last one.
#include "aten/dims.h"
#include "aten/ops/families.h"
#include "base/text.h"
#include "ir/indexing.h"

namespace lowbeam::aten {
namespace {

Arrays with_values(Array x, Array positions) { return {take_along(x, -1, positions), positions}; }

/// The first position at which `holds`, or the length if there is none.
Array first_where(Array holds) {
  return minimum(where(holds, holds.positions(-1), holds.size(-1)).min({-1}), holds.size(-1));
}

Arrays extremum_with_index(Array x, ReduceKind kind) {
  x.builder().require(sym::less(0, x.size(-1)));
  const Array best = x.reduce(kind, {-1});
  return {best, first_where(is_float(x.dtype()) ? (x == best) | is_nan(x) : x == best)};
}

Array count_numbers(Array x) { return (~is_nan(x)).cast(DType::kI64).sum({-1}); }

Arrays median(Array x, bool skips_nan) {
  if (x.size(-1) == 0) return {pad(x, -1, 0, 1, kNan), count_numbers(x)};
  const Array numbers = count_numbers(x);
  const Array middle = maximum(numbers - 1, 0) / 2;
  return with_values(x,
                     take_along(x.argsort(-1), -1, skips_nan ? middle : where(numbers < x.size(-1), numbers, middle)));
}

/// `torch.mode`. Among equally frequent values it returns the smallest, with the index of its last occurrence.
Arrays mode(Array x) {
  const Array order = x.argsort(-1);
  const Array sorted = take_along(x, -1, order);
  const Array starts_run = sorted != pad(sorted, -1, 1, -1);
  const Array run_length = x.positions(-1) - where(starts_run, x.positions(-1), 0).scan(ReduceKind::kMax, -1);
  return with_values(x, take_along(order, -1, extremum_with_index(run_length, ReduceKind::kMax)[1]));
}

/// Returns one result along the last axis for each of `fractions`.
Array quantiles(Array x, Array fractions, const std::string& how, bool skips_nan) {
  const Array sorted = take_along(x, -1, x.argsort(-1));
  const Array numbers = count_numbers(x).cast(x.dtype());
  const Expr last = x.size(-1) - 1;
  const Array exact = fractions.cast(x.dtype()) * maximum(numbers - 1, 0);
  const Array rank = skips_nan ? exact : where(numbers <= last, last, exact);  // NaN sorts last
  const auto at = [&](Array position) { return take_along(sorted, -1, position.cast(DType::kI64)); };
  if (how == "lower" || how == "higher" || how == "nearest") {
    return at(how == "lower" ? floor(rank) : how == "higher" ? ceil(rank) : round(rank));
  }
  if (how != "linear" && how != "midpoint") fail("the interpolation {} is unknown", in_quotes(how));
  return at(floor(rank)) +
         (at(ceil(rank)) - at(floor(rank))) * (how == "linear" ? rank - floor(rank) : rank.filled(0.5));
}

void define_extrema(Operators& ops, ReduceKind kind) {
  const auto find = [=](Array x, std::optional<int64_t> dim, bool keep) {
    return reduce_along(x, dim, keep, [=](Array rows) { return extremum_with_index(rows, kind); });
  };
  ops.define(fmt::format("{}.dim(self, dim, keepdim=False)", name_of(kind)), find);
  ops.define(fmt::format("arg{}(self, dim=None, keepdim=False)", name_of(kind)),
             [=](Array x, std::optional<int64_t> dim, bool keep) { return find(x, dim, keep)[1]; });
}

void define_quantiles(Operators& ops, bool skips_nan) {
  const std::string_view prefix = skips_nan ? "nan" : "";
  const auto find = [=](Array x, std::optional<int64_t> dim, bool keep) {
    return reduce_along(x, dim, keep, [=](Array rows) { return median(rows, skips_nan); });
  };
  ops.define(fmt::format("{}median.dim(self, dim, keepdim=False)", prefix), find);
  ops.define(fmt::format("{}median(self)", prefix), [=](Array x) { return find(x, std::nullopt, false)[0]; });
  ops.define(fmt::format("{0}quantile | {0}quantile.scalar (self, q, dim=None, keepdim=False, interpolation='linear')",
                         prefix),
             [=](Array x, Operand q, std::optional<int64_t> dim, bool keep, const std::string& how) {
               const Array fractions = x.sibling(q.value);
               const Axes axes = dim ? axes_of(std::array{*dim}, x.rank()) : ir::all_axes(x.rank());
               const Array rows = dim ? x.at_least(1).move_axis(axis_of(*dim, x.rank()), -1) : x.flatten();
               const Shape rest = keep ? x.max(axes).shape() : without_axes(x.shape(), axes);
               return quantiles(rows, fractions.flatten(), how, skips_nan)
                   .move_axis(-1, 0)
                   .reshape(ir::joined(fractions.shape(), rest));
             });
}

}  // namespace

void define_sorting(Operators& ops) {
  const auto top = [](Array x, int64_t dim, bool descending, std::optional<Expr> count = std::nullopt) {
    return along(
        x, dim, [&](Array rows) { return with_values(rows, rows.argsort(-1, descending, x.rank() == 0 ? 1 : count)); });
  };
  ops.define("sort(self, dim=-1, descending=False)",
             [=](Array x, int64_t dim, bool down) { return top(x, dim, down); });
  ops.define("sort.stable(self, stable, dim=-1, descending=False)",
             [=](Array x, Ignored, int64_t dim, bool down) { return top(x, dim, down); });
  ops.define("argsort(self, dim=-1, descending=False)",
             [=](Array x, int64_t dim, bool down) { return top(x, dim, down)[1]; });
  ops.define("argsort.stable(self, stable, dim=-1, descending=False)",
             [=](Array x, Ignored, int64_t dim, bool down) { return top(x, dim, down)[1]; });
  ops.define("msort(self)", [=](Array x) { return top(x, 0, false)[0]; });
  ops.define("topk(self, k, dim=-1, largest=True, sorted=True)",
             [=](Array x, Expr count, int64_t dim, bool largest, Ignored) { return top(x, dim, largest, count); });
  ops.define("kthvalue(self, k, dim=-1, keepdim=False)", [](Array x, Expr k, int64_t dim, bool keep) {
    return reduce_along(x, dim, keep,
                        [&](Array rows) { return with_values(rows, rows.argsort(-1, false, k).slice(-1, k - 1, 1)); });
  });
  ops.define("mode(self, dim=-1, keepdim=False)",
             [](Array x, int64_t dim, bool keep) { return reduce_along(x, dim, keep, mode); });
  for (const ReduceKind kind : {ReduceKind::kMin, ReduceKind::kMax}) define_extrema(ops, kind);
  for (const bool skips_nan : {false, true}) define_quantiles(ops, skips_nan);
}

}  // namespace lowbeam::aten
