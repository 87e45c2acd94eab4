// Operators that sort values into bins.
#include "aten/dims.h"
#include "aten/ops/families.h"
#include "ir/indexing.h"

namespace lowbeam::aten {
namespace {

using Reals = std::vector<double>;

/// The total weight in each of `bins`. Elements whose bin is one past the last are ignored.
Array sum_by_bin(Array bin, Array weights, Expr bins) {
  const Array zeros = weights.sibling(weights.builder().constant({weights.dtype(), 0}, {bins + 1}));
  return scatter(zeros, {bin.flatten()}, weights.flatten(), ReduceKind::kSum).slice(0, 0, bins);
}

Array histc(Array x, Expr bins, double min, double max) {
  const Array values = x.flatten().cast(is_float(x.dtype()) ? x.dtype() : DType::kF64);
  Array low = min == max && x.count() != 0 ? values.min({0}) : ir::Term(min).to_array(values);
  Array high = min == max && x.count() != 0 ? values.max({0}) : ir::Term(max).to_array(values);
  const Array margin = (low == high).cast(values.dtype());
  low = low - margin;
  high = high + margin;
  const Array bin = minimum(((values - low) * bins / (high - low)).cast(DType::kI64), bins - 1);
  return sum_by_bin(where((values >= low) & (values <= high), bin, bins), x.filled(1), bins);
}

/// The edges of equal bins, rounded as PyTorch's `linspace` rounds them. `range` is empty, or has both ends.
Array equal_edges(Array values, Expr bins, std::span<const double> range) {
  const auto number = [&](double given) { return ir::Term(given).to_array(values); };
  const Array has_values = number(0).filled(sym::less(0, values.size(0))) != 0;
  Array low = range.empty() ? where(has_values, values.min({0}), 0) : number(range[0]);
  Array high = range.empty() ? where(has_values, values.max({0}), 1) : number(range[1]);
  const Array margin = (low == high).cast(values.dtype()) / 2;
  low = low - margin;
  high = high + margin;
  const Array step = ((high - low) / bins).cast(DType::kF64);
  const Array i = arange(values.builder(), bins + 1).cast(DType::kF64);
  const Array exact = where(i < sym::floor_div(bins + 1, 2), low.cast(DType::kF64) + step * i,
                            high.cast(DType::kF64) - step * (bins - i));
  return exact.cast(values.dtype());
}

/// `points` has a row for each point, and a column for each vector of `edges`. The last bin includes its upper edge.
Array histogram(Array points, const Arrays& edges, const MaybeArray& weights, bool is_density) {
  Shape shape;
  Array bin = arange(points.builder(), points.size(0)).filled(0);
  Array is_inside = bin == 0;
  Array volumes = ir::Term(1).to_array(points);
  for (const Array edge : edges) {
    const Array x = points.at(1, std::ssize(shape));
    const Expr bins = shape.emplace_back(edge.size(0) - 1);
    is_inside = is_inside & (x >= edge.at(0, 0)) & (x <= edge.at(0, bins));
    bin = bin * bins + clamp(search_sorted(edge, x, true) - 1, 0, bins - 1);
    volumes = volumes.unsqueeze(-1) * (edge.slice(0, 1, bins) - edge.slice(0, 0, bins));
  }
  const Array each = weights ? *weights : bin.cast(points.dtype()).filled(1);
  const Array sums = sum_by_bin(where(is_inside, bin, sym::product(shape)), each, sym::product(shape));
  return is_density ? (sums / sums.sum({0})).reshape(shape) / volumes : sums.reshape(shape);
}

Array as_points(Array x) { return x.merge(0, x.rank() - 1); }

Arrays equal_edges_of_columns(Array points, const Shape& bins, const Reals& ranges) {
  if (!ranges.empty() && ranges.size() != 2 * bins.size()) fail("its range needs two numbers for each axis");
  Arrays edges;
  for (size_t axis = 0; axis < bins.size(); ++axis) {
    const std::span range = ranges.empty() ? std::span(ranges) : std::span(ranges).subspan(2 * axis, 2);
    edges.push_back(equal_edges(points.at(1, static_cast<int64_t>(axis)), bins[axis], range));
  }
  return edges;
}

void define_histograms(Operators& ops) {
  ops.define("histogram.bins_tensor(self, bins, weight=None, density=False)",
             [](Array x, Array edges, MaybeArray weights, bool is_density) {
               return Arrays{histogram(x.reshape({x.count(), 1}), {edges}, weights, is_density), edges};
             });
  ops.define("histogram.bin_ct(self, bins=100, range=None, weight=None, density=False)",
             [](Array x, Expr bins, const Reals& range, MaybeArray weights, bool is_density) {
               const Array points = x.reshape({x.count(), 1});
               const Arrays edges = equal_edges_of_columns(points, {bins}, range);
               return Arrays{histogram(points, edges, weights, is_density), edges[0]};
             });
  ops.define("histogramdd | histogramdd.int_bins (self, bins, range=None, weight=None, density=False)",
             [](Array x, Shape bins, const Reals& ranges, MaybeArray weights, bool is_density) {
               if (bins.size() == 1 && x.size(-1).is_constant()) bins.resize(x.size(-1).constant_term(), bins[0]);
               const Arrays edges = equal_edges_of_columns(as_points(x), bins, ranges);
               return List{histogram(as_points(x), edges, weights, is_density).value(), edges};
             });
  ops.define("histogramdd.TensorList_bins(self, bins, range=None, weight=None, density=False)",
             [](Array x, const Arrays& edges, Ignored, MaybeArray weights, bool is_density) {
               return List{histogram(as_points(x), edges, weights, is_density).value(), edges};
             });
}

}  // namespace

void define_histogram(Operators& ops) {
  define_histograms(ops);
  ops.define("histc(self, bins=100, min=0, max=0)",
             [](Array x, Expr bins, double min, double max) { return histc(x, bins, min, max); });
  ops.define("bincount(self, weights=None, minlength=0)", [](Builder& b, Array x, MaybeArray weights, Expr min_length) {
    const Array bin = x.cast(DType::kI64);
    const Expr bins =
        b.data_size(maximum(maximum(bin.flatten().max({0}), -1).reshape({}) + 1, min_length), {0, sym::kUnbounded});
    return sum_by_bin(
        bin, !weights ? bin.filled(1) : weights->cast(weights->dtype() == DType::kF32 ? DType::kF32 : DType::kF64),
        bins);
  });
}

}  // namespace lowbeam::aten
