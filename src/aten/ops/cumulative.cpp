// Cumulative reductions and finite differences. The helpers work on the last axis.
#include "aten/dims.h"
#include "aten/ops/families.h"
#include "aten/ops/formulas.h"
#include "ir/indexing.h"

namespace lowbeam::aten {
namespace {

using enum Promotion;

Array along_one(Array x, int64_t dim, const std::function<Array(Array)>& function) {
  return along(x, dim, [&](Array rows) { return Arrays{function(rows)}; })[0];
}

Array drop_last(Array x) { return x.slice(-1, 0, sym::max(x.size(-1) - 1, 0)); }
Array drop_first(Array x) { return x.slice(-1, sym::min(x.size(-1), 1), sym::max(x.size(-1) - 1, 0)); }
Array differences(Array x) {
  return x.dtype() == DType::kBool ? drop_first(x) ^ drop_last(x) : drop_first(x) - drop_last(x);
}

/// A running sum of exponentials would overflow.
Array running_log_sum(Array x) { return running_total(x, -kInfinity, log_add_exp); }

/// The area of each trapezoid. `spacing` is either the sample points, or a constant distance between them.
Array trapezoids(Array y, const Item& spacing, int axis) {
  const Array heights = y.move_axis(axis, -1);
  Array widths = y.sibling(read<Operand>(y.builder(), spacing).value).cast(y.dtype());
  if (widths.rank() > 0) {
    widths = differences(widths.rank() == 1 ? widths : widths.at_least(y.rank()).move_axis(axis, -1));
  }
  return (drop_last(heights) + drop_first(heights)) * widths / 2;
}

/// Each slope is that of the parabola through a point and its neighbours. `widths` has one element per interval.
Array slopes(Array y, Array widths, int64_t edge_order) {
  const Array chords = differences(y) / widths;
  const Array bends = differences(chords) / (drop_last(widths) + drop_first(widths));
  const auto end = [&](bool is_first) {
    const auto pick = [&](Array x) { return x.slice(-1, is_first ? 0 : x.size(-1) - 1, 1); };
    return edge_order == 1 ? pick(chords) : pick(chords) + pick(bends) * pick(widths) * (is_first ? -1 : 1);
  };
  return ir::concat({end(true), drop_last(chords) + bends * drop_last(widths), end(false)}, -1);
}

Arrays gradient(Array y, const std::vector<Operand>& spacing, const Dims& dims, int64_t edge_order) {
  Arrays results;
  for (const int axis : dims.empty() ? ir::all_axes(y.rank()) : axes_of(dims, y.rank())) {
    if (spacing.size() > 1 && spacing.size() <= results.size()) fail("it needs a spacing for each dim");
    const Array given = spacing.empty()
                            ? ir::Term(1).to_array(y)
                            : y.sibling(spacing[spacing.size() == 1 ? 0 : results.size()].value).cast(y.dtype());
    const Array widths = given.rank() == 0 ? given.broadcast({y.size(axis) - 1}) : differences(given);
    results.push_back(slopes(y.move_axis(axis, -1), widths, edge_order).move_axis(-1, axis));
  }
  return results;
}

void define_running(Operators& ops) {
  for (const ReduceKind kind : {ReduceKind::kSum, ReduceKind::kProduct}) {
    ops.define(fmt::format("cum{}(self, dim, dtype=None)", kind == ReduceKind::kSum ? "sum" : "prod"),
               [=](Array x, int64_t dim, MaybeDType dtype) {
                 x = x.cast(dtype.value_or(is_float(x.dtype()) ? x.dtype() : DType::kI64));
                 return along_one(x, dim, [=](Array rows) { return rows.scan(kind, -1); });
               });
  }
  for (const ReduceKind kind : {ReduceKind::kMin, ReduceKind::kMax}) {
    ops.define(fmt::format("cum{}(self, dim)", name_of(kind)), [=](Array x, int64_t dim) {
      return along(x, dim, [=](Array rows) {
        const Array best = rows.scan(kind, -1);
        return Arrays{best, where((rows == best) | is_nan(rows), rows.positions(-1), 0).scan(ReduceKind::kMax, -1)};
      });
    });
  }
  ops.define("logcumsumexp(self, dim)", kFloat,
             [](Array x, int64_t dim) { return along_one(x, dim, running_log_sum); });
}

void define_calculus(Operators& ops) {
  const auto area = [](Array y, const Item& spacing, int64_t dim) {
    return trapezoids(y, spacing, axis_of(dim, y.rank())).sum({-1}).squeeze({-1});
  };
  const auto running_area = [](Array y, const Item& spacing, int64_t dim) {
    const int axis = axis_of(dim, y.rank());
    return trapezoids(y, spacing, axis).scan(ReduceKind::kSum, -1).move_axis(-1, axis);
  };
  ops.define("trapezoid.x | trapz.x (y, x, dim=-1)", kFloat, area);
  ops.define("trapezoid.dx | trapz.dx (y, dx=1, dim=-1)", kFloat, area);
  ops.define("cumulative_trapezoid.x(y, x, dim=-1)", kFloat, running_area);
  ops.define("cumulative_trapezoid.dx(y, dx=1, dim=-1)", kFloat, running_area);

  const auto spaced = [](Array y, const std::vector<Operand>& spacing, const Dims& dims, int64_t order) {
    return gradient(y, spacing, dims, order);
  };
  ops.define("gradient.scalarint(self, spacing=None, dim=None, edge_order=1)", kFloat, spaced);
  ops.define("gradient.scalarrayint | gradient.tensorarrayint (self, spacing, dim=None, edge_order=1)", kFloat, spaced);
  ops.define("gradient.scalararray | gradient.scalarrayarray | gradient.tensorarray (self, spacing, dim, edge_order=1)",
             kFloat, spaced);
  ops.define("gradient.array(self, dim, edge_order=1)", kFloat,
             [](Array y, const Dims& dims, int64_t order) { return gradient(y, {}, dims, order); });
}

}  // namespace

void define_cumulative(Operators& ops) {
  define_running(ops);
  define_calculus(ops);
  ops.define("diff(self, n=1, dim=-1, prepend=None, append=None)", kCommon,
             [](Array x, int64_t times, int64_t dim, MaybeArray front, MaybeArray back) {
               constexpr int64_t kMaxOrder = 1 << 10;
               if (times > kMaxOrder) fail("it can be repeated up to {} times", kMaxOrder);
               const int axis = axis_of(dim, x.rank());
               if (front && times > 0) x = ir::concat({*front, x}, axis);
               if (back && times > 0) x = ir::concat({x, *back}, axis);
               for (; times > 0; --times) x = along_one(x, dim, differences);
               return x;
             });
}

}  // namespace lowbeam::aten
