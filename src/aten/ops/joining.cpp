// Operators that concatenate, stack, repeat or roll tensors.
#include "aten/dims.h"
#include "aten/ops/families.h"
#include "aten/promotion.h"

namespace lowbeam::aten {
namespace {

using Tensors = std::vector<Value>;

Value cat(Builder& b, Tensors parts, int64_t dim) {
  if (parts.empty()) fail("it needs at least one tensor");
  DType dtype = DType::kBool;
  for (const Value part : parts) dtype = promote(dtype, part.dtype());
  // A tensor of shape [0] may be concatenated with any other, and affects only the dtype.
  std::erase_if(parts, [](Value part) { return part.shape() == Shape{0}; });
  if (parts.empty()) return b.constant({dtype, 0}, {0});
  const Shape shape = parts.front().shape();
  const int axis = axis_of(dim, parts.front().rank());
  for (Value& part : parts) {
    if (shape.empty() || part.shape().size() != shape.size()) fail("the tensors must have one rank, of at least 1");
    part = conform(b, b.cast(part, dtype), with_size(shape, axis, part.size(axis)));
  }
  return b.concat(parts, axis);
}

/// Repeats the whole of `axis`, or, if `interleaved`, each of its elements.
Value repeat(Builder& b, Value x, int axis, Expr times, bool interleaved) {
  if (times == 1) return x;
  const int copies = interleaved ? axis + 1 : axis;
  const Value spread =
      b.broadcast(b.reshape(x, with_new_axis(x.shape(), copies)), with_new_axis(x.shape(), copies, times));
  return b.reshape(spread, with_size(x.shape(), axis, x.size(axis) * times));
}

Value tile(Builder& b, Value x, const Shape& times) {
  x = b.reshape(x, ir::padded(x.shape(), static_cast<int>(times.size())));
  const Shape aligned = ir::padded(times, x.rank());
  for (const int axis : ir::all_axes(x.rank())) x = repeat(b, x, axis, aligned[axis], false);
  return x;
}

Value roll(Builder& b, Value x, int axis, Expr shift) {
  const Expr size = x.size(axis);
  const Expr moved = sym::mod(shift, sym::max(size, 1));
  return b.concat({b.slice(x, axis, size - moved, moved), b.slice(x, axis, 0, size - moved)}, axis);
}

Value flattened(Builder& b, Value x) { return b.reshape(x, {sym::product(x.shape())}); }

/// NumPy's `atleast_1d`, `atleast_2d` and `atleast_3d`.
Array with_rank(Array x, int rank) { return rank == 3 && x.rank() < 3 ? x.at_least(2).unsqueeze(2) : x.at_least(rank); }

void define_stacks(Operators& ops) {
  for (const int rank : {1, 2, 3}) {
    const auto each = [=](Arrays parts) {
      for (Array& part : parts) part = with_rank(part, rank);
      return parts;
    };
    ops.define_view(fmt::format("atleast_{}d(self)", rank), [=](Array x) { return with_rank(x, rank); });
    ops.define_view(fmt::format("atleast_{}d.Sequence(tensors)", rank), each);
    constexpr std::array kNames = {"hstack", "vstack | row_stack ", "dstack"};
    ops.define(fmt::format("{}(tensors)", kNames.at(rank - 1)), [=](Builder& b, const Arrays& parts) {
      const bool has_columns = !parts.empty() && parts[0].rank() > 1;
      return cat(b, values_of(each(parts)), rank == 3 ? 2 : rank == 1 && has_columns ? 1 : 0);
    });
  }
  ops.define("column_stack(tensors)", [](Builder& b, Arrays parts) {
    for (Array& part : parts) part = part.rank() < 2 ? part.reshape({part.count(), 1}) : part;
    return cat(b, values_of(parts), 1);
  });
}

Arrays mesh(Arrays lines, bool swaps_first_two) {
  const int rank = static_cast<int>(lines.size());
  for (int i = 0; i < rank; ++i) {
    lines[i] =
        lines[i].reshape(with_size(Shape(rank, 1), swaps_first_two && rank > 1 && i < 2 ? 1 - i : i, lines[i].count()));
  }
  return broadcast_together(lines);
}

void define_grids(Operators& ops) {
  ops.define_view("broadcast_tensors(tensors)", [](const Arrays& tensors) { return broadcast_together(tensors); });
  ops.define_view("meshgrid(tensors)", [](const Arrays& lines) { return mesh(lines, false); });
  ops.define_view("meshgrid.indexing(tensors, indexing)",
                  [](const Arrays& lines, const std::string& order) { return mesh(lines, order == "xy"); });
  ops.define("cartesian_prod(tensors)", [](const Arrays& lines) {
    return lines.size() == 1 ? lines[0] : stack(mesh(lines, false), -1).merge(0, static_cast<int>(lines.size()));
  });
}

}  // namespace

void define_joining(Operators& ops) {
  define_stacks(ops);
  define_grids(ops);
  ops.define("cat | concat | concatenate (tensors, dim=0)",
             [](Builder& b, const Tensors& parts, int64_t dim) { return cat(b, parts, dim); });
  ops.define("stack(tensors, dim=0)", [](Builder& b, Tensors parts, int64_t dim) {
    for (Value& part : parts) part = b.reshape(part, with_new_axis(part.shape(), axis_of(dim, part.rank() + 1)));
    return cat(b, parts, dim);
  });

  ops.define("repeat(self, repeats)", [](Builder& b, Value x, const Shape& times) { return tile(b, x, times); });
  ops.define("tile(self, dims)", [](Builder& b, Value x, const Shape& times) { return tile(b, x, times); });
  ops.define("repeat_interleave.self_int(self, repeats, dim=None, output_size=None)",
             [](Builder& b, Value x, Expr times, std::optional<int64_t> dim, Ignored) {
               if (!dim || x.rank() == 0) x = flattened(b, x);
               return repeat(b, x, axis_of(dim.value_or(0), x.rank()), times, true);
             });

  ops.define("roll(self, shifts, dims=[])",
             [](Builder& b, Value x, const Shape& shifts, const std::vector<int64_t>& dims) {
               if (shifts.size() != std::max<size_t>(dims.size(), 1)) fail("it needs one shift for each dim");
               if (dims.empty() || x.rank() == 0) return b.reshape(roll(b, flattened(b, x), 0, shifts[0]), x.shape());
               for (size_t i = 0; i < dims.size(); ++i) x = roll(b, x, axis_of(dims[i], x.rank()), shifts[i]);
               return x;
             });

  for (const bool is_inverse : {false, true}) {
    ops.define(fmt::format("fft_{}fftshift(self, dim=None)", is_inverse ? "i" : ""),
               [=](Builder& b, Value x, const Dims& dims) {
                 for (const int axis : reduced_axes(dims, x.rank())) {
                   x = roll(b, x, axis, sym::floor_div(x.size(axis) + (is_inverse ? 1 : 0), 2));
                 }
                 return x;
               });
  }
}

}  // namespace lowbeam::aten
