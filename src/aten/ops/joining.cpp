// Operators that put tensors, or pieces and copies of one, side by side.
#include "aten/ops/families.h"
#include "aten/promotion.h"
#include "aten/shapes.h"

namespace lowbeam::aten {
namespace {

using Tensors = std::vector<Value>;

Value cat(Builder& b, Tensors parts, int64_t dim) {
  if (parts.empty()) fail("it needs at least one tensor");
  DType dtype = DType::kBool;
  for (const Value part : parts) dtype = promote(dtype, part.dtype());
  // A tensor of shape [0] goes with any other, and counts only for the dtype.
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

/// Repeats along `axis`: the whole axis over and over, or, if `interleaved`, each element in turn.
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

/// `amounts` has a pair for each of the last axes, last axis first. A negative amount crops.
Value pad(Builder& b, Value x, const Shape& amounts, Value fill) {
  if (amounts.size() % 2 != 0 || std::ssize(amounts) / 2 > x.rank()) {
    fail("it needs a pair of amounts for each padded axis");
  }
  for (size_t i = 0; i < amounts.size(); i += 2) {
    const int axis = x.rank() - 1 - static_cast<int>(i / 2);
    const Expr skipped = sym::max(-amounts[i], 0);
    x = b.slice(x, axis, skipped, x.size(axis) - skipped - sym::max(-amounts[i + 1], 0));
    const auto border = [&](Expr amount) {
      return b.broadcast(b.cast(fill, x.dtype()), with_size(x.shape(), axis, sym::max(amount, 0)));
    };
    x = b.concat({border(amounts[i]), x, border(amounts[i + 1])}, axis);
  }
  return x;
}

Value flattened(Builder& b, Value x) { return b.reshape(x, {sym::product(x.shape())}); }

}  // namespace

void define_joining(Operators& ops) {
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

  ops.define("constant_pad_nd(self, pad, value=0)",
             [](Builder& b, Value x, const Shape& amounts, Operand fill) { return pad(b, x, amounts, fill.value); });
  ops.define("pad(self, pad, mode='constant', value=None)",
             [](Builder& b, Value x, const Shape& amounts, const std::string& mode, std::optional<Operand> fill) {
               if (mode != "constant") fail("only the mode 'constant' is supported");
               return pad(b, x, amounts, fill.value_or(Operand::number(b, 0)).value);
             });
}

}  // namespace lowbeam::aten
