#include "ir/array.h"

#include <algorithm>

#include "base/error.h"

namespace lowbeam::ir {
namespace {

Axes sorted_axes(const Array& x, Axes axes) {
  for (int& axis : axes) axis = x.normalize_axis(axis);
  std::ranges::sort(axes);
  return axes;
}

}  // namespace

Term::Term(const Array& array) : builder_(&array.builder()), held_(array.value()) {}

Array Term::to_array(const Term& other) const {
  if (builder_ != nullptr) return {*builder_, std::get<Value>(held_)};
  if (other.builder_ == nullptr) bug("neither operand is an array");
  Builder& b = *other.builder_;
  const DType dtype = std::get<Value>(other.held_).dtype();
  const auto* real = std::get_if<double>(&held_);
  return {b, real != nullptr ? b.constant({dtype, *real}) : b.cast(b.size_value(std::get<Expr>(held_)), dtype)};
}

int Array::normalize_axis(int axis) const {
  if (axis < -rank() || axis >= rank()) fail("a tensor of shape {} has too few axes", shape_str(shape()));
  return axis < 0 ? axis + rank() : axis;
}

Array Array::positions(int axis) const {
  return arange(*builder_, size(axis)).reshape(with_size(Shape(rank(), 1), normalize_axis(axis), size(axis)));
}

Array Array::regroup(int first, int count, const Shape& sizes) const {
  return reshape(spliced(shape(), first < 0 ? normalize_axis(first) : first, count, sizes));
}

Array Array::merge(int first, int count) const {
  if (first < 0) first = normalize_axis(first);
  if (count < 0 || first + count > rank()) fail("a tensor of shape {} has too few axes", shape_str(shape()));
  return regroup(first, count, {sym::product(std::span(shape()).subspan(first, count))});
}

Array Array::unsqueeze(int axis) const {
  return regroup(axis == -1 ? rank() : axis < 0 ? normalize_axis(axis + 1) : axis, 0, {1});
}

Array Array::squeeze(const Axes& axes) const { return reshape(without_axes(shape(), sorted_axes(*this, axes))); }

Array Array::transpose(int first, int second) const {
  return sibling(builder_->transpose(value_, normalize_axis(first), normalize_axis(second)));
}

Array Array::move_axis(int from, int to) const {
  return permute(moving_order(rank(), normalize_axis(from), normalize_axis(to)));
}

Array Array::slice(int axis, Expr start, Expr length, int64_t step) const {
  return sibling(builder_->slice(value_, normalize_axis(axis), start, length, step));
}

Array Array::reduce(ReduceKind kind, const Axes& axes) const {
  return sibling(builder_->reduce(kind, value_, sorted_axes(*this, axes)));
}

Array Array::mean(const Axes& axes) const { return sibling(builder_->mean(value_, sorted_axes(*this, axes))); }

Array Array::scan(ReduceKind kind, int axis) const {
  return sibling(builder_->emit(Scan{kind}, {move_axis(axis, -1)})).move_axis(-1, axis);
}

Array Array::argsort(int axis, bool descending, std::optional<Expr> count) const {
  return sibling(builder_->emit(ArgSort{descending, count.value_or(size(axis))}, {move_axis(axis, -1)}))
      .move_axis(-1, axis);
}

Array Array::binary(BinaryKind kind, const Term& a, const Term& b) {
  const Arrays both = broadcast_together({a.to_array(b), b.to_array(a)});
  return both[0].sibling(both[0].builder().binary(kind, both[0], both[1]));
}

Array where(Array condition, const Term& yes, const Term& no) {
  const Arrays all = broadcast_together({condition, yes.to_array(no), no.to_array(yes)});
  return condition.sibling(condition.builder().emit(Select{}, values_of(all)));
}

Array matmul(Array x, Array y, std::optional<DType> dtype) {
  if (x.rank() == 0 || y.rank() == 0) fail("both operands must have at least one axis");
  if (y.rank() == 1) return matmul(x, y.unsqueeze(1), dtype).squeeze({-1});
  if (x.rank() == 1 && y.rank() > 2) return matmul(x.unsqueeze(0), y, dtype).squeeze({-2});
  Builder& b = x.builder();
  x = x.conformed(with_size(x.shape(), x.rank() - 1, y.size(-2)));
  if (y.rank() > 2) {
    const Shape batch = broadcast_shape(leading(x.shape(), 2), leading(y.shape(), 2));
    x = x.broadcast(joined(batch, trailing(x.shape(), 2)));
    y = y.broadcast(joined(batch, trailing(y.shape(), 2)));
  }
  return {b, b.emit(MatMul{dtype.value_or(x.dtype())}, {x, y})};
}

Array concat(const Arrays& parts, int axis) {
  if (parts.empty()) fail("it needs at least one tensor");
  const Array first = parts.front();
  axis = first.normalize_axis(axis);
  std::vector<Value> values;
  for (const Array part : parts) {
    values.push_back(conform(first.builder(), part, with_size(first.shape(), axis, part.size(axis))));
  }
  return first.sibling(first.builder().concat(values, axis));
}

Array stack(Arrays parts, int axis) {
  for (Array& part : parts) part = part.unsqueeze(axis);
  return concat(parts, axis);
}

Arrays broadcast_together(Arrays arrays) {
  Shape shape;
  for (const Array array : arrays) shape = broadcast_shape(shape, array.shape());
  for (Array& array : arrays) array = array.broadcast(shape);
  return arrays;
}

std::vector<Value> values_of(const Arrays& arrays) { return {arrays.begin(), arrays.end()}; }

Arrays arrays_of(Builder& b, const std::vector<Value>& values) {
  Arrays arrays;
  arrays.reserve(values.size());
  for (const Value value : values) arrays.emplace_back(b, value);
  return arrays;
}

}  // namespace lowbeam::ir
