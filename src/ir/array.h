// `Array` pairs a value with its builder, so that graphs can be written as formulas:
//
//   where(x > 0, x, alpha * expm1(x))
//
// Operands broadcast as in NumPy. Dtypes are never promoted, and a number takes the dtype of the other operand.
#pragma once

#include <concepts>

#include "ir/shapes.h"

namespace lowbeam::ir {

class Array;

/// An operand of a formula: an array, a number or a symbolic size.
class Term {
 public:
  // NOLINTBEGIN(*-explicit-*)
  Term(const Array& array);
  Term(double real) : held_(real) {}
  Term(Expr size) : held_(size) {}
  Term(std::integral auto integer) : held_(Expr(integer)) {}
  // NOLINTEND(*-explicit-*)

  /// Converts to an array. A number or size becomes one of rank 0, with the dtype of `other`, which must be an array.
  Array to_array(const Term& other) const;

 private:
  Builder* builder_ = nullptr;
  std::variant<Value, double, Expr> held_;
};

/// A value and the builder that made it. In every method, a negative axis counts from the end.
class Array {
 public:
  Array() = default;
  Array(Builder& builder, Value value) : builder_(&builder), value_(value) {}

  operator Value() const { return value_; }  // NOLINT(*-explicit-*)
  Value value() const { return value_; }
  Builder& builder() const { return *builder_; }

  DType dtype() const { return value_.dtype(); }
  const Shape& shape() const { return value_.shape(); }
  int rank() const { return value_.rank(); }
  Expr size(int axis) const { return shape()[normalize_axis(axis)]; }
  Expr count() const { return sym::product(shape()); }

  /// Wraps another value of the same builder.
  Array sibling(Value value) const { return {*builder_, value}; }
  /// An array of this dtype and shape, filled with `term`.
  Array filled(const Term& term) const { return term.to_array(*this).broadcast(shape()); }
  /// The int64 indices 0, 1, ... along `axis`, with size 1 along the other axes.
  Array positions(int axis) const;

  Array cast(DType dtype) const { return sibling(builder_->cast(value_, dtype)); }
  Array widened() const { return sibling(builder_->widen(value_)); }

  Array reshape(const Shape& shape) const { return sibling(builder_->reshape(value_, shape)); }
  /// Requires the sizes to equal `shape`, and gives the type exactly those expressions.
  Array conformed(const Shape& shape) const { return sibling(conform(*builder_, value_, shape)); }
  Array flatten() const { return reshape({count()}); }
  /// Prepends axes of size 1 until the array has at least this rank.
  Array at_least(int rank) const { return reshape(padded(shape(), rank)); }
  /// Appends `count` axes of size 1.
  Array with_trailing_axes(int count) const { return reshape(joined(shape(), Shape(count, 1))); }
  /// Replaces the `count` axes starting at `first` by `sizes`, which must have as many elements.
  Array regroup(int first, int count, const Shape& sizes) const;
  /// Flattens the `count` axes starting at `first` into one.
  Array merge(int first, int count) const;
  Array unsqueeze(int axis) const;
  Array squeeze(const Axes& axes) const;
  Array permute(const Axes& order) const { return sibling(builder_->permute(value_, order)); }
  Array transpose(int first = -2, int second = -1) const;
  Array move_axis(int from, int to) const;
  Array broadcast(const Shape& shape) const { return sibling(broadcast_to(*builder_, value_, shape)); }
  Array slice(int axis, Expr start, Expr length, int64_t step = 1) const;
  /// Selects one index along `axis`, and drops the axis.
  Array at(int axis, Expr position) const { return slice(axis, position, 1).squeeze({axis}); }

  /// Keeps the reduced axes, with size 1.
  Array reduce(ReduceKind kind, const Axes& axes) const;
  Array sum(const Axes& axes) const { return reduce(ReduceKind::kSum, axes); }
  Array max(const Axes& axes) const { return reduce(ReduceKind::kMax, axes); }
  Array min(const Axes& axes) const { return reduce(ReduceKind::kMin, axes); }
  Array mean(const Axes& axes) const;
  Array scan(ReduceKind kind, int axis) const;
  /// The indices of the first `count` elements in sorted order. By default, of all elements.
  Array argsort(int axis, bool descending = false, std::optional<Expr> count = std::nullopt) const;

  // Only argument-dependent lookup finds these, so they never capture arithmetic on plain numbers or sizes.
  friend Array operator+(const Term& a, const Term& b) { return binary(BinaryKind::kAdd, a, b); }
  friend Array operator-(const Term& a, const Term& b) { return binary(BinaryKind::kSub, a, b); }
  friend Array operator*(const Term& a, const Term& b) { return binary(BinaryKind::kMul, a, b); }
  friend Array operator/(const Term& a, const Term& b) { return binary(BinaryKind::kDiv, a, b); }
  friend Array operator%(const Term& a, const Term& b) { return binary(BinaryKind::kRem, a, b); }
  friend Array operator&(const Term& a, const Term& b) { return binary(BinaryKind::kAnd, a, b); }
  friend Array operator|(const Term& a, const Term& b) { return binary(BinaryKind::kOr, a, b); }
  friend Array operator^(const Term& a, const Term& b) { return binary(BinaryKind::kXor, a, b); }
  friend Array operator==(const Term& a, const Term& b) { return binary(BinaryKind::kEqual, a, b); }
  friend Array operator!=(const Term& a, const Term& b) { return binary(BinaryKind::kNotEqual, a, b); }
  friend Array operator<(const Term& a, const Term& b) { return binary(BinaryKind::kLess, a, b); }
  friend Array operator<=(const Term& a, const Term& b) { return binary(BinaryKind::kLessEqual, a, b); }
  friend Array operator>(const Term& a, const Term& b) { return binary(BinaryKind::kLess, b, a); }
  friend Array operator>=(const Term& a, const Term& b) { return binary(BinaryKind::kLessEqual, b, a); }
  friend Array minimum(const Term& a, const Term& b) { return binary(BinaryKind::kMin, a, b); }
  friend Array maximum(const Term& a, const Term& b) { return binary(BinaryKind::kMax, a, b); }
  friend Array pow(const Term& a, const Term& b) { return binary(BinaryKind::kPow, a, b); }
  Array operator-() const { return unary(UnaryKind::kNeg); }
  Array operator~() const { return unary(UnaryKind::kNot); }

  Array unary(UnaryKind kind) const { return sibling(builder_->unary(kind, value_)); }
  static Array binary(BinaryKind kind, const Term& a, const Term& b);

  /// Makes a negative axis non-negative. Throws if the axis is out of range.
  int normalize_axis(int axis) const;

 private:
  Builder* builder_ = nullptr;
  Value value_;
};

using Arrays = std::vector<Array>;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

inline Array abs(Array x) { return x.unary(UnaryKind::kAbs); }
inline Array floor(Array x) { return x.unary(UnaryKind::kFloor); }
inline Array ceil(Array x) { return x.unary(UnaryKind::kCeil); }
inline Array round(Array x) { return x.unary(UnaryKind::kRound); }
inline Array trunc(Array x) { return x.unary(UnaryKind::kTrunc); }
inline Array sqrt(Array x) { return x.unary(UnaryKind::kSqrt); }
inline Array rsqrt(Array x) { return x.unary(UnaryKind::kRsqrt); }
inline Array exp(Array x) { return x.unary(UnaryKind::kExp); }
inline Array expm1(Array x) { return x.unary(UnaryKind::kExpm1); }
inline Array log(Array x) { return x.unary(UnaryKind::kLog); }
inline Array log1p(Array x) { return x.unary(UnaryKind::kLog1p); }
inline Array sin(Array x) { return x.unary(UnaryKind::kSin); }
inline Array cos(Array x) { return x.unary(UnaryKind::kCos); }
inline Array atan(Array x) { return x.unary(UnaryKind::kAtan); }
inline Array tanh(Array x) { return x.unary(UnaryKind::kTanh); }
inline Array erf(Array x) { return x.unary(UnaryKind::kErf); }
inline Array sigmoid(Array x) { return x.unary(UnaryKind::kSigmoid); }
inline Array is_nan(Array x) { return Array::binary(BinaryKind::kNotEqual, x, x); }
inline Array clamp(Array x, const Term& low, const Term& high) { return minimum(maximum(x, low), high); }

/// At least one of `yes` and `no` must be an array.
Array where(Array condition, const Term& yes, const Term& no);

/// 0, 1, ..., length - 1
inline Array arange(Builder& b, Expr length) { return {b, b.iota({length})}; }

/// `torch.matmul`. The result has `dtype`, which defaults to that of the operands.
Array matmul(Array x, Array y, std::optional<DType> dtype = std::nullopt);

Array concat(const Arrays& parts, int axis);
Array stack(Arrays parts, int axis);

/// The arrays, broadcast to one shape.
Arrays broadcast_together(Arrays arrays);

std::vector<Value> values_of(const Arrays& arrays);
Arrays arrays_of(Builder& b, const std::vector<Value>& values);

}  // namespace lowbeam::ir
