#include "aten/ops/families.h"
#include "aten/shapes.h"

namespace lowbeam::aten {
namespace {

/// Far more pieces than any model cuts, and few enough that a damaged size cannot exhaust memory.
constexpr int64_t kMaxPieces = 1 << 16;

int sliced_axis(Value x, int64_t dim) {
  if (x.rank() == 0) fail("a tensor of rank 0 cannot be sliced");
  return axis_of(dim, x.rank());
}

/// A negative position counts from the end.
Expr from_start(Expr position, Expr size) {
  const Expr is_negative = sym::less(position, 0);
  return is_negative == 0 ? position : position + is_negative * size;
}

Value slice(Builder& b, Value x, int axis, Expr start, Expr end, int64_t step) {
  if (step < 1) fail("its step must be positive");
  const Expr size = x.size(axis);
  const auto clamped = [&](Expr position) { return sym::min(sym::max(from_start(position, size), 0), size); };
  const Expr first = clamped(start);
  return b.slice(x, axis, first, sym::ceil_div(sym::max(clamped(end) - first, 0), step), step);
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

int64_t piece_count(Expr count) {
  if (!count.is_constant()) {
    fail("the number of pieces, {}, depends on the sizes of the inputs; make that size static", count.str());
  }
  if (count.constant_term() > kMaxPieces) fail("it would give {} pieces, and the limit is {}", count.str(), kMaxPieces);
  return count.constant_term();
}

/// `count` pieces of `length`, of which the last may be shorter, but not empty unless all are.
std::vector<Value> split_evenly(Builder& b, Value x, int axis, Expr length, int64_t count) {
  Shape lengths(std::max<int64_t>(count, 1), length);
  lengths.back() = x.size(axis) - length * (std::ssize(lengths) - 1);
  b.require(sym::either(sym::less(0, lengths.back()), sym::equal(x.size(axis), 0)));
  return split(b, x, axis, lengths);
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

  ops.define_view("unbind.int(self, dim=0)", [](Builder& b, Value x, int64_t dim) {
    const int axis = sliced_axis(x, dim);
    std::vector<Value> pieces(piece_count(x.size(axis)));
    for (int64_t i = 0; i < std::ssize(pieces); ++i) pieces[i] = select(b, x, axis, i);
    return pieces;
  });
  ops.define_view(
      "split_with_sizes(self, split_sizes, dim=0)",
      [](Builder& b, Value x, const Shape& lengths, int64_t dim) { return split(b, x, sliced_axis(x, dim), lengths); });
  ops.define_view("split.Tensor(self, split_size, dim=0)", [](Builder& b, Value x, Expr length, int64_t dim) {
    const int axis = sliced_axis(x, dim);
    return split_evenly(b, x, axis, length, length == 0 ? 1 : piece_count(sym::ceil_div(x.size(axis), length)));
  });
  ops.define_view("chunk(self, chunks, dim=0)", [](Builder& b, Value x, int64_t chunks, int64_t dim) {
    const int axis = sliced_axis(x, dim);
    const Expr length = sym::ceil_div(x.size(axis), chunks);
    // PyTorch gives fewer pieces than asked for where the last would be empty.
    const bool may_give_fewer = length.is_constant() && length != 0;
    return split_evenly(b, x, axis, length, piece_count(may_give_fewer ? sym::ceil_div(x.size(axis), length) : chunks));
  });
}

}  // namespace lowbeam::aten
