#include "aten/dims.h"
#include "aten/ops/families.h"
#include "ir/indexing.h"

namespace lowbeam::aten {
namespace {

int sliced_axis(Value x, int64_t dim) {
  if (x.rank() == 0) fail("a tensor of rank 0 cannot be sliced");
  return axis_of(dim, x.rank());
}

/// A negative position counts from the end.
Expr from_start(Expr position, Expr size) {
  const Expr is_negative = sym::less(position, 0);
  return is_negative == 0 ? position : position + is_negative * size;
}

Expr clamped_position(Expr position, Expr size) { return sym::min(sym::max(from_start(position, size), 0), size); }

Value slice(Builder& b, Value x, int axis, Expr start, Expr end, int64_t step) {
  if (step < 1) fail("its step must be positive");
  const Expr size = x.size(axis);
  const Expr first = clamped_position(start, size);
  return b.slice(x, axis, first, sym::ceil_div(sym::max(clamped_position(end, size) - first, 0), step), step);
}

Value select(Builder& b, Value x, int axis, Expr position) {
  return b.reshape(b.slice(x, axis, from_start(position, x.size(axis)), 1), without_axes(x.shape(), {axis}));
}

std::vector<Value> split(Builder& b, Value x, int axis, const Shape& lengths) {
  std::vector<Value> pieces;
  Expr start = 0;
  for (const Expr length : lengths) {
    pieces.push_back(b.slice(x, axis, start, length));
    start = start + length;
  }
  require_equal(b, start, x.size(axis));
  return pieces;
}

/// The program names each piece, so their number must stay as it was traced.
int64_t piece_count(Site& site, Expr count) {
  const int64_t traced = site.result_count();
  site.builder().require(sym::equal(count, traced));
  return traced;
}

/// `count` pieces of `length`, of which the last may be shorter, but not empty unless all are.
std::vector<Value> split_evenly(Builder& b, Value x, int axis, Expr length, int64_t count) {
  Shape lengths(std::max<int64_t>(count, 1), length);
  lengths.back() = x.size(axis) - length * (std::ssize(lengths) - 1);
  b.require(sym::either(sym::less(0, lengths.back()), sym::equal(x.size(axis), 0)));
  b.require(sym::less_equal(lengths.back(), length));
  return split(b, x, axis, lengths);
}

/// NumPy's `array_split`: splits at a list of positions, or, given a single int, into that many nearly equal pieces.
std::vector<Value> tensor_split(Site& site, Value x, int axis, const Item& where) {
  Builder& b = site.builder();
  const Value* tensor = where.as<Value>();
  const int64_t count = site.result_count();
  const Expr size = x.size(axis);
  Shape ends;
  if (where.as<List>() != nullptr) ends = read<Shape>(b, where);
  for (int64_t i = 1; where.as<List>() == nullptr && i < count; ++i) {
    ends.push_back(tensor != nullptr && tensor->rank() == 1
                       ? b.data_size(Array(b, *tensor).at(0, i - 1))
                       : i * sym::floor_div(size, count) + sym::min(i, sym::mod(size, count)));
  }
  if (tensor != nullptr && tensor->rank() == 0) require_equal(b, b.data_size(*tensor), count);
  ends.push_back(size);
  std::vector<Value> pieces;
  Expr start = 0;
  for (const Expr end : ends) pieces.push_back(slice(b, x, axis, std::exchange(start, end), end, 1));
  return pieces;
}

void define_tensor_splits(Operators& ops) {
  for (const std::string_view name : {"sections", "indices", "tensor_indices_or_sections"}) {
    ops.define_view(fmt::format("tensor_split.{0}(self, {0}, dim=0)", name),
                    [](Site& site, Value x, const Item& where, int64_t dim) {
                      return tensor_split(site, x, sliced_axis(x, dim), where);
                    });
  }
  for (const int dim : {0, 1, 2}) {
    const auto rule = [=](Site& site, Value x, const Item& where) {
      return tensor_split(site, x, sliced_axis(x, x.rank() == 1 ? 0 : dim), where);
    };
    ops.define_view(fmt::format("{}split.int(self, sections)", "vhd"[dim]), rule);
    ops.define_view(fmt::format("{}split.array(self, indices)", "vhd"[dim]), rule);
  }
}

void define_writes(Operators& ops) {
  ops.define("slice_scatter(self, src, dim=0, start=None, end=None, step=1)",
             [](Builder& b, Array x, Array part, int64_t dim, std::optional<Expr> start, std::optional<Expr> end,
                int64_t step) {
               const int axis = sliced_axis(x, dim);
               const Shape shape = slice(b, x, axis, start.value_or(0), end.value_or(sym::kUnbounded), step).shape();
               return with_slice(x, axis, clamped_position(start.value_or(0), x.size(axis)), step,
                                 part.cast(x.dtype()).broadcast(shape));
             });
  ops.define("select_scatter(self, src, dim, index)", [](Array x, Array part, int64_t dim, Expr position) {
    const int axis = sliced_axis(x, dim);
    const Array row = part.cast(x.dtype()).broadcast(without_axes(x.shape(), {axis})).unsqueeze(axis);
    return with_slice(x, axis, from_start(position, x.size(axis)), 1, row);
  });
}

}  // namespace

void define_slicing(Operators& ops) {
  ops.define_view(
      "slice.Tensor(self, dim=0, start=None, end=None, step=1)",
      [](Builder& b, Value x, int64_t dim, std::optional<Expr> start, std::optional<Expr> end, int64_t step) {
        return slice(b, x, sliced_axis(x, dim), start.value_or(0), end.value_or(sym::kUnbounded), step);
      });
  ops.define_view("narrow(self, dim, start, length)", [](Builder& b, Value x, int64_t dim, Expr start, Expr length) {
    const int axis = sliced_axis(x, dim);
    return b.slice(x, axis, from_start(start, x.size(axis)), length);
  });
  ops.define_view("select.int(self, dim, index)", [](Builder& b, Value x, int64_t dim, Expr position) {
    return select(b, x, sliced_axis(x, dim), position);
  });

  ops.define_view("unbind.int(self, dim=0)", [](Site& site, Value x, int64_t dim) {
    Builder& b = site.builder();
    const int axis = sliced_axis(x, dim);
    std::vector<Value> pieces(piece_count(site, x.size(axis)));
    for (int64_t i = 0; i < std::ssize(pieces); ++i) pieces[i] = select(b, x, axis, i);
    return pieces;
  });
  ops.define_view(
      "split_with_sizes | unsafe_split_with_sizes (self, split_sizes, dim=0)",
      [](Builder& b, Value x, const Shape& lengths, int64_t dim) { return split(b, x, sliced_axis(x, dim), lengths); });
  ops.define_view("split.sizes(self, split_size, dim=0)", [](Builder& b, Value x, const Shape& lengths, int64_t dim) {
    return split(b, x, sliced_axis(x, dim), lengths);
  });
  ops.define_view("split.Tensor | unsafe_split.Tensor (self, split_size, dim=0)",
                  [](Site& site, Value x, Expr length, int64_t dim) {
                    return split_evenly(site.builder(), x, sliced_axis(x, dim), length, site.result_count());
                  });
  // PyTorch gives fewer pieces than asked for where the last would be empty.
  ops.define_view("chunk | unsafe_chunk (self, chunks, dim=0)", [](Site& site, Value x, int64_t chunks, int64_t dim) {
    const int axis = sliced_axis(x, dim);
    return split_evenly(site.builder(), x, axis, sym::ceil_div(x.size(axis), chunks), site.result_count());
  });
  ops.define_view(
      "narrow.Tensor(self, dim, start, length)", [](Builder& b, Array x, int64_t dim, Array start, Expr length) {
        const int axis = sliced_axis(x, dim);
        return x.slice(axis, from_start(b.data_size(start.cast(DType::kI64).reshape({})), x.size(axis)), length);
      });
  define_tensor_splits(ops);
  define_writes(ops);
}

}  // namespace lowbeam::aten
