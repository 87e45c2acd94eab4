#include "aten/dims.h"
#include "aten/ops/families.h"
#include "base/text.h"
#include "ir/indexing.h"

namespace lowbeam::aten {
namespace {

/// The pooling windows along one axis. Each is a row of input positions, with a mask of those that are inside it.
struct AxisWindows {
  Array positions;
  Array is_valid;
};

/// A window over the last axes of a tensor.
class Window {
 public:
  Window(Array x, int spatial, const Dims& size, const Dims& stride, const Dims& padding, const Dims& dilation,
         bool rounds_up)
      : x_(x), first_(x.normalize_axis(-spatial)) {
    const auto behind = [&](int fill, const Dims& numbers) {
      Axes all = for_each_axis(numbers, spatial);
      all.insert(all.begin(), first_, fill);
      return all;
    };
    size_ = behind(1, size);
    sliding_ = {behind(1, stride.empty() ? size : stride), behind(1, dilation), behind(0, padding), behind(0, padding)};
    for (const int axis : ir::all_axes(x.rank())) {
      const int step = sliding_.stride[axis];
      if (step == 0) fail("its stride must be positive");
      if (rounds_up) sliding_.after[axis] += step - 1;
      // No window starts in the padding at the end.
      const Expr starts = sym::ceil_div(x.size(axis) + sliding_.before[axis], step);
      const Expr count = sliding_.count(axis, x.size(axis), size_[axis]);
      counts_.push_back(rounds_up ? sym::min(count, starts) : count);
    }
  }

  Array reduce(ReduceKind kind) const {
    Array result = x_.sibling(x_.builder().emit(ir::Pool{kind, size_, sliding_}, {x_}));
    for (int axis = first_; axis < x_.rank(); ++axis) result = result.slice(axis, 0, counts_[axis]);
    return result;
  }

  /// The number of elements in each window, with or without the declared padding.
  Array sizes(bool counts_padding) const {
    Array product = x_.sibling(x_.builder().constant({DType::kI64, 1}));
    for (int axis = first_; axis < x_.rank(); ++axis) {
      const int margin = counts_padding ? sliding_.before[axis] : 0;
      const Array start = starts(axis);
      product =
          product.unsqueeze(-1) * (minimum(start + size_[axis], x_.size(axis) + margin) - maximum(start, -margin));
    }
    return product;
  }

  std::vector<AxisWindows> axis_windows() const {
    std::vector<AxisWindows> all;
    for (int axis = first_; axis < x_.rank(); ++axis) {
      const Array positions = starts(axis).unsqueeze(1) + arange(x_.builder(), size_[axis]) * sliding_.dilation[axis];
      all.push_back({clamp(positions, 0, x_.size(axis) - 1), (positions >= 0) & (positions < x_.size(axis))});
    }
    return all;
  }

 private:
  Array starts(int axis) const {
    return arange(x_.builder(), counts_[axis]) * sliding_.stride[axis] - sliding_.before[axis];
  }

  Array x_;
  int first_;
  Axes size_;
  ir::Sliding sliding_;
  Shape counts_;
};

AxisWindows adaptive_windows(Builder& b, Expr length, Expr count) {
  const Array output = arange(b, count).unsqueeze(1);
  const Array end = ((output + 1) * length + (count - 1)) / count;
  const Expr longest =
      sym::ceil_div(length, sym::max(count, 1)) + 1 - sym::equal(sym::mod(length, sym::max(count, 1)), 0);
  const Array positions = output * length / count + arange(b, longest);
  return {minimum(positions, length - 1), positions < end};
}

/// The maximum of each window, and its flat index within the pooled axes.
Arrays locate_maxima(Array x, const std::vector<AxisWindows>& axis_windows) {
  const int spatial = static_cast<int>(axis_windows.size());
  Builder& b = x.builder();
  Array flat(b, b.constant({DType::kI64, 0}));
  Array is_valid(b, b.constant({DType::kBool, true}));
  for (int i = 0; i < spatial; ++i) {
    Shape shape(2 * axis_windows.size(), 1);
    shape[i] = axis_windows[i].positions.size(0);
    shape[spatial + i] = axis_windows[i].positions.size(1);
    flat = flat * x.size(i - spatial) + axis_windows[i].positions.reshape(shape);
    is_valid = is_valid & axis_windows[i].is_valid.reshape(shape);
  }
  flat = flat.merge(spatial, spatial);
  is_valid = is_valid.merge(spatial, spatial);
  const Array elements = take(x.merge(-spatial, spatial), -1, flat);
  const Array largest =
      where(is_valid, elements, x.sibling(b.constant(identity_element(ReduceKind::kMax, x.dtype())))).max({-1});
  const Array first =
      where(is_valid & (elements == largest), flat, sym::product(ir::trailing(x.shape(), spatial))).min({-1});
  const Array last_nan = where(is_valid & is_nan(elements), flat, 0).max({-1});
  return {largest.squeeze({-1}), where(is_nan(largest), last_nan, first).squeeze({-1})};
}

Shape for_each_pooled_axis(const Shape& sizes, int spatial) {
  if (sizes.size() != 1 && std::ssize(sizes) != spatial) fail("it needs {} output sizes", spatial);
  return sizes.size() == 1 ? Shape(spatial, sizes[0]) : sizes;
}

Array adaptive_average(Array x, const Shape& sizes) {
  const int first = x.normalize_axis(-static_cast<int>(sizes.size()));
  if (sym::product(sizes) == 1) return x.mean(ir::axes_between(first, x.rank()));
  for (int axis = first; axis < x.rank(); ++axis) {
    const Expr count = sizes[axis - first];
    if (const std::optional<Expr> size = sym::exact_quotient(x.size(axis), count)) {
      x = x.regroup(axis, 1, {count, *size}).mean({axis + 1}).squeeze({axis + 1});
      continue;
    }
    const AxisWindows axis_windows = adaptive_windows(x.builder(), x.size(axis), count);
    const Array is_valid = axis_windows.is_valid.with_trailing_axes(x.rank() - 1 - axis);
    const Array total = where(is_valid, take(x, axis, axis_windows.positions), 0).sum({axis + 1});
    x = (total / is_valid.cast(x.dtype()).sum({1})).squeeze({axis + 1});
  }
  return x;
}

Array unpool(Array x, Array indices, const Shape& sizes) {
  const int spatial = static_cast<int>(sizes.size());
  const Array rows = x.merge(-spatial, spatial);
  const Array zeros =
      x.sibling(x.builder().constant({x.dtype(), 0}, with_size(rows.shape(), rows.rank() - 1, sym::product(sizes))));
  return scatter(zeros, indices_along(-1, indices.reshape(rows.shape())), rows).regroup(-1, 1, sizes);
}

void define_pools_of_rank(Operators& ops, int rank) {
  const std::string zeros = bracketed(Dims(rank, 0));
  ops.define(
      fmt::format("max_pool{0}d | max_pool{0}d_with_indices (self, kernel_size, stride=[], padding={1}, dilation={2}, "
                  "ceil_mode=False)",
                  rank, zeros, bracketed(Dims(rank, 1))),
      [=](Site& site, Array x, const Dims& size, const Dims& stride, const Dims& padding, const Dims& dilation,
          bool rounds_up) {
        const Window window(x, rank, size, stride, padding, dilation, rounds_up);
        Arrays results = {window.reduce(ReduceKind::kMax)};
        if (site.result_count() > 1) results.push_back(locate_maxima(x, window.axis_windows())[1]);
        return results;
      });

  const auto average = [=](Array x, const Dims& size, const Dims& stride, const Dims& padding, bool rounds_up,
                           bool counts_padding, std::optional<int64_t> divisor) {
    const Window window(x, rank, size, stride, padding, {1}, rounds_up);
    const Array total = window.reduce(ReduceKind::kSum);
    return divisor ? total / *divisor : total / window.sizes(counts_padding).cast(x.dtype());
  };
  const std::string schema = fmt::format(
      "avg_pool{}d(self, kernel_size, stride=[], padding={}, ceil_mode=False, count_include_pad=True", rank, zeros);
  if (rank > 1) {
    ops.define(schema + ", divisor_override=None)", Promotion::kWiden, average);
  } else {
    ops.define(
        schema + ")", Promotion::kWiden,
        [=](Array x, const Dims& size, const Dims& stride, const Dims& padding, bool rounds_up, bool counts_padding) {
          return average(x, size, stride, padding, rounds_up, counts_padding, std::nullopt);
        });
  }

  const std::string adaptive = fmt::format("adaptive_avg_pool{}d", rank);
  ops.define(adaptive + (rank == 1 ? "" : " | _" + adaptive) + " (self, output_size)", Promotion::kWiden,
             [=](Array x, const Shape& sizes) { return adaptive_average(x, for_each_pooled_axis(sizes, rank)); });
  ops.define(fmt::format("adaptive_max_pool{}d(self, output_size)", rank), [=](Array x, const Shape& sizes) {
    std::vector<AxisWindows> axis_windows;
    for (const Expr count : for_each_pooled_axis(sizes, rank)) {
      axis_windows.push_back(
          adaptive_windows(x.builder(), x.size(static_cast<int>(axis_windows.size()) - rank), count));
    }
    return locate_maxima(x, axis_windows);
  });
}

}  // namespace

void define_pooling(Operators& ops) {
  for (const int rank : {1, 2, 3}) define_pools_of_rank(ops, rank);
  ops.define("max_unpool2d(self, indices, output_size)",
             [](Array x, Array indices, const Shape& sizes) { return unpool(x, indices, sizes); });
  ops.define("max_unpool3d(self, indices, output_size, stride, padding)",
             [](Array x, Array indices, const Shape& sizes, Ignored, Ignored) { return unpool(x, indices, sizes); });
}

}  // namespace lowbeam::aten
