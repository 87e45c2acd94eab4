// Operators that find and count values.
#include "aten/dims.h"
#include "aten/ops/families.h"
#include "ir/indexing.h"
#include "ir/iteration.h"

namespace lowbeam::aten {
namespace {

/// The indices that sort the rows of a matrix lexicographically.
Array sorting_order(Array rows) {
  const auto refine = [&](const Arrays& order, Array column) {
    return Arrays{take(order[0], 0, take(take(rows, 1, column), 0, order[0]).argsort(0))};
  };
  if (rows.size(1) == 1) return rows.squeeze({1}).argsort(0);
  return for_each_position(rows.builder(), rows.size(1), true, {arange(rows.builder(), rows.size(0))}, {}, refine)[0];
}

/// Returns the distinct elements or slices, the inverse indices, and the counts.
Arrays unique(Array x, std::optional<int64_t> dim, bool sorts, bool gives_inverse, bool gives_counts) {
  const int axis = dim ? axis_of(*dim, x.rank()) : 0;
  const Array slices = dim ? x.move_axis(axis, 0) : x.flatten();
  const Array rows = slices.merge(1, slices.rank() - 1);
  const Expr count = rows.size(0);
  const Array order = sorts ? sorting_order(rows) : arange(x.builder(), count);
  const Array sorted = take(rows, 0, order);
  const Array is_new = (sorted != pad(sorted, 0, 1, -1)).max({1}).squeeze({1}) | (order.positions(0) == 0);
  const Array starts = true_positions(is_new);
  const Array inverse = scatter(order, {order}, is_new.cast(DType::kI64).scan(ReduceKind::kSum, 0) - 1);
  const Array empty = order.slice(0, 0, 0);
  return {take(slices, 0, take(order, 0, starts)).move_axis(0, axis),
          !gives_inverse ? empty
          : dim          ? inverse
                         : inverse.reshape(x.shape()),
          gives_counts ? pad(starts, 0, -1, 1, count) - starts : empty};
}

Array search(Array sorted, Operand operand, bool gives_int32, bool right) {
  const DType dtype = result_type({sorted, operand});
  const Array values = sorted.sibling(operand.value).cast(dtype);
  const Array found = search_sorted(sorted.cast(dtype), values.at_least(1), right).reshape(values.shape());
  return found.cast(gives_int32 ? DType::kI32 : DType::kI64);
}

Array is_in(Operand elements, Operand tests, bool inverts, Builder& b) {
  const DType dtype = result_type({elements, tests});
  const Array found =
      (Array(b, elements.value).cast(dtype).unsqueeze(-1) == Array(b, tests.value).cast(dtype).flatten())
          .max({-1})
          .squeeze({-1});
  return inverts ? ~found : found;
}

}  // namespace

void define_counting(Operators& ops) {
  using MaybeDim = std::optional<int64_t>;
  ops.define("_unique(self, sorted=True, return_inverse=False)",
             [](Array x, Ignored, bool inverse) { return unique(x, {}, true, inverse, false); });
  ops.define("_unique2(self, sorted=True, return_inverse=False, return_counts=False)",
             [](Array x, Ignored, bool inverse, bool counts) { return unique(x, {}, true, inverse, counts); });
  ops.define(
      "unique_dim(self, dim, sorted=True, return_inverse=False, return_counts=False)",
      [](Array x, int64_t dim, Ignored, bool inverse, bool counts) { return unique(x, dim, true, inverse, counts); });
  // Along a dim, PyTorch gives the inverse and the counts unasked. With a negative one, it records a wrong shape.
  ops.define("unique_consecutive(self, return_inverse=False, return_counts=False, dim=None)",
             [](Site& site, Array x, bool inverse, bool counts, MaybeDim dim) {
               Arrays results = unique(x, dim, false, inverse || dim, counts || dim);
               if (dim.value_or(0) < 0) site.misrecords().shapes_with.insert(results[2].size(0));
               return results;
             });

  ops.define(
      "searchsorted.Tensor | searchsorted.Scalar (sorted_sequence, self, out_int32=False, right=False, side=None, "
      "sorter=None)",
      [](Array sequence, Operand values, bool gives_int32, bool right, const std::optional<std::string>& side,
         MaybeArray order) {
        return search(order ? take_along(sequence, -1, *order) : sequence, values, gives_int32,
                      right || side == "right");
      });
  ops.define("bucketize.Tensor | bucketize.Scalar (self, boundaries, out_int32=False, right=False)",
             [](Operand values, Array boundaries, bool gives_int32, bool right) {
               return search(boundaries, values, gives_int32, right);
             });

  const auto membership = [](Builder& b, Operand elements, Operand tests, Ignored, bool inverts) {
    return is_in(elements, tests, inverts, b);
  };
  ops.define("isin.Tensor_Tensor(elements, test_elements, assume_unique=False, invert=False)", membership);
  ops.define("isin.Tensor_Scalar(elements, test_element, assume_unique=False, invert=False)", membership);
  ops.define("isin.Scalar_Tensor(element, test_elements, assume_unique=False, invert=False)", membership);

  const auto sources = [](Array repeats, std::optional<Expr> total) {
    const Array counts = repeats.cast(DType::kI64);
    const Array sum = where((counts < 0).max({0}), -1, counts.sum({0}));  // so that a negative count is refused
    const Expr length = repeats.builder().data_size(sum.reshape({}), {0, sym::kUnbounded});
    if (total) require_equal(repeats.builder(), length, *total);
    return search_sorted(counts.scan(ReduceKind::kSum, 0), arange(repeats.builder(), total.value_or(length)), true);
  };
  ops.define("repeat_interleave.Tensor(repeats, output_size=None)",
             [=](Array repeats, std::optional<Expr> total) { return sources(repeats, total).cast(repeats.dtype()); });
  ops.define("repeat_interleave.self_Tensor(self, repeats, dim=None, output_size=None)",
             [=](Array x, Array repeats, MaybeDim dim, std::optional<Expr> total) {
               if (!dim || x.rank() == 0) x = x.flatten();
               const int axis = axis_of(dim.value_or(0), x.rank());
               return take(x, axis, sources(repeats.broadcast({x.size(axis)}), total));
             });
}

}  // namespace lowbeam::aten
