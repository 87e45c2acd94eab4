#include "ir/infer.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace lowbeam::ir {
namespace {

/// One call operator per operation, which checks the operands and gives the type of the result.
class Rules {
 public:
  Rules(const Op& op, std::span<const Value> inputs) : op_(op), in_(inputs) {}

  Inference run() && {
    Type type = std::visit(*this, op_);
    check(type.shape.size() <= kMaxRank, "the result would have too many axes");
    return {std::move(type), std::move(conditions_)};
  }

  Type operator()(const Input& op) { return source(op.type); }

  Type operator()(const Weight& op) {
    check(is_static(op.type.shape), "its shape must be static");
    return source(op.type);
  }

  Type operator()(const Constant& op) { return source({op.value.dtype(), op.shape}); }
  Type operator()(const SizeValue& /*op*/) { return source({DType::kI64, {}}); }
  Type operator()(const Iota& op) { return source({DType::kI64, {op.length}}); }

  Type operator()(const Unary& op) {
    check(is_defined_on(op.kind, only_input().dtype), "it is not defined on this dtype");
    return in_[0].type();
  }

  Type operator()(const Binary& op) {
    check_count(2, 2);
    check(in_[0].type() == in_[1].type(), "the operands must have one type");
    check(is_defined_on(op.kind, in_[0].dtype()), "it is not defined on this dtype");
    return {is_comparison(op.kind) ? DType::kBool : in_[0].dtype(), in_[0].shape()};
  }

  Type operator()(const Cast& op) { return {op.dtype, only_input().shape}; }

  Type operator()(const Select& /*op*/) {
    check_count(3, 3);
    check(in_[1].type() == in_[2].type(), "the two choices must have one type");
    check(in_[0].type() == Type{DType::kBool, in_[1].shape()}, "the condition must be bool, and of their shape");
    return in_[1].type();
  }

  Type operator()(const Reshape& op) {
    require(sym::equal(sym::product(only_input().shape), sym::product(op.shape)),
            [&] { return shape_str(op.shape) + " has another number of elements"; });
    return sized({in_[0].dtype(), op.shape});
  }

  Type operator()(const Permute& op) {
    const Type& x = only_input();
    check(std::ranges::is_permutation(op.order, all_axes(in_[0].rank())), "the order must name each axis once");
    return {x.dtype, permuted(x.shape, op.order)};
  }

  Type operator()(const Broadcast& op) {
    const auto fits = [](Expr from, Expr to) { return from == 1 || from == to; };
    if (!std::ranges::equal(only_input().shape, op.shape, fits)) refuse("it cannot become " + shape_str(op.shape));
    return sized({in_[0].dtype(), op.shape});
  }

  Type operator()(const Slice& op) {
    Type type = only_input();
    check_axis(op.axis);
    check(op.step >= 1, "the step must be positive");
    const auto why = [&] {
      return fmt::format("axis {} has no {} elements from {} on", op.axis, op.length.str(), op.start.str());
    };
    require(sym::less_equal(0, op.start), why);
    require(sym::less(op.start + (op.length - 1) * op.step, type.shape[op.axis]), why);
    type.shape[op.axis] = op.length;
    return sized(type);
  }

  Type operator()(const Concat& op) {
    check_count(1, in_.size());
    check_axis(op.axis);
    Type type = in_[0].type();
    Expr total = 0;
    for (const Value part : in_) {
      check(part.rank() == in_[0].rank(), "the parts must have one rank");
      type.shape[op.axis] = part.size(op.axis);
      check(part.type() == type, "the parts must agree in dtype and in their other axes");
      total = total + part.size(op.axis);
    }
    type.shape[op.axis] = total;
    return type;
  }

  Type operator()(const Gather& /*op*/) {
    check_count(2, in_.size());
    const std::span indices = in_.subspan(1);
    check(std::ssize(indices) <= in_[0].rank(), "there are more indices than axes");
    for (const Value index : indices) {
      check(index.type() == Type{DType::kI64, indices[0].shape()}, "the indices must be int64, and of one shape");
    }
    const int kept = in_[0].rank() - static_cast<int>(indices.size());
    return {in_[0].dtype(), joined(indices[0].shape(), trailing(in_[0].shape(), kept))};
  }

  Type operator()(const Reduce& op) {
    Type type = only_input();
    check(is_defined_on(step_of(op.kind), type.dtype), "it is not defined on this dtype");
    check(std::ranges::adjacent_find(op.axes, std::greater_equal()) == op.axes.end(), "the axes must rise");
    for (const int axis : op.axes) {
      check_axis(axis);
      type.shape[axis] = 1;
    }
    return type;
  }

  Type operator()(const MatMul& op) {
    check_count(2, 2);
    check(op.dtype == in_[0].dtype() || op.dtype == compute_type(in_[0].dtype()), "the result cannot have that dtype");
    return {op.dtype, product_shape()};
  }

  Type operator()(const Linear& /*op*/) {
    check_count(3, 3);
    check(in_[1].rank() == 2, "the weight must be a matrix");
    check(in_[2].type() == Type{rows_of_floats().dtype, {in_[1].size(1)}}, "the bias must match a row of the weight");
    return {in_[0].dtype(), product_shape()};
  }

  Type operator()(const Gelu& /*op*/) {
    check(is_float(only_input().dtype), "it takes floats");
    return in_[0].type();
  }

  Type operator()(const Softmax& /*op*/) {
    check_count(1, 1);
    return rows_of_floats();
  }

  Type operator()(const Norm& /*op*/) {
    check_count(1, 3);
    const Type& x = rows_of_floats();
    for (const Value parameter : in_.subspan(1)) {
      check(parameter.type() == Type{x.dtype, {x.shape.back()}}, "scale and bias must have the type of one row");
    }
    return x;
  }

  Type operator()(const Attention& /*op*/) {
    check_count(3, 4);
    const Value query = in_[0];
    const Value key = in_[1];
    const Value value = in_[2];
    check(query.rank() >= 2 && key.rank() >= 2 && value.rank() >= 2, "it takes matrices");
    const auto batched = [&](Expr rows, Expr columns) {
      return Type{rows_of_floats().dtype, joined(leading(query.shape(), 2), {rows, columns})};
    };
    check(key.type() == batched(key.size(-2), query.size(-1)), "the keys do not match the queries");
    check(value.type() == batched(key.size(-2), value.size(-1)), "the values do not match the keys");
    if (in_.size() == 4) {
      check(in_[3].shape() == batched(query.size(-2), key.size(-2)).shape, "the mask does not match the scores");
      check(!is_integer(in_[3].dtype()), "the mask must be bool or float");
    }
    return batched(query.size(-2), value.size(-1));
  }

 private:
  [[noreturn]] void refuse(std::string_view why) const {
    const std::string operands = join(in_, [](Value input) { return input.type().str(); });
    fail("{}({}) is not valid: {}", name_of(op_), operands, why);
  }

  void check(bool holds, std::string_view why) const {
    if (!holds) refuse(why);
  }

  void check_count(size_t least, size_t most) const {
    check(in_.size() >= least && in_.size() <= most, "the number of operands is wrong");
  }

  void check_axis(int axis) const { check(axis >= 0 && axis < in_[0].rank(), "there is no such axis"); }

  void require(Expr condition, const auto& why) {
    if (condition == 0) refuse(why());
    if (condition != 1) conditions_.push_back(condition);
  }

  Type sized(Type type) {
    for (const Expr size : type.shape) {
      require(sym::less_equal(0, size), [&] { return "a size would be " + size.str(); });
    }
    return type;
  }

  Type source(Type type) {
    check_count(0, 0);
    return sized(std::move(type));
  }

  const Type& only_input() const {
    check_count(1, 1);
    return in_[0].type();
  }

  const Type& rows_of_floats() const {
    check(is_float(in_[0].dtype()) && in_[0].rank() >= 1, "it takes floats, with at least one axis");
    return in_[0].type();
  }

  Shape product_shape() const {
    const Value a = in_[0];
    const Value b = in_[1];
    check(a.dtype() == b.dtype() && a.dtype() != DType::kBool, "the factors must be numbers of one dtype");
    check(a.rank() >= 1 && b.rank() >= 2 && a.size(-1) == b.size(-2), "the inner sizes must agree");
    check(b.rank() == 2 || (a.rank() == b.rank() && leading(a.shape(), 2) == leading(b.shape(), 2)),
          "the batch sizes must agree");
    return joined(leading(a.shape(), 1), {b.size(-1)});
  }

  const Op& op_;
  std::span<const Value> in_;
  std::vector<Expr> conditions_;
};

}  // namespace

Inference infer(const Op& op, std::span<const Value> inputs) { return Rules(op, inputs).run(); }

}  // namespace lowbeam::ir
