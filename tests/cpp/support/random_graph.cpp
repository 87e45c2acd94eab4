#include "support/random_graph.h"

#include <algorithm>

#include "ir/indexing.h"

namespace lowbeam::testing {
namespace {

using ir::Array;
using ir::Shape;

class Generator {
 public:
  Generator(Random& random, DType floats) : random_(random), floats_(floats) {
    values_.push_back(b_.input("x", {floats, {batch(), length(), 6}}));
    values_.push_back(b_.input("y", {floats, {length(), 19}}));
  }

  Graph run(int steps) && {
    static constexpr std::array kSteps = {
        &Generator::unary,   &Generator::binary,    &Generator::binary, &Generator::select,      &Generator::reshape,
        &Generator::permute, &Generator::broadcast, &Generator::slice,  &Generator::concat,      &Generator::gather,
        &Generator::reduce,  &Generator::matmul,    &Generator::matmul, &Generator::on_rows,     &Generator::attention,
        &Generator::scatter, &Generator::scan,      &Generator::sort,   &Generator::convolution, &Generator::pool,
        &Generator::loop,    &Generator::filter};
    for (int step = 0; step < steps; ++step) {
      const Value x = below(3) == 0 ? pick(values_) : values_.back();
      const Value result = (this->*pick(kSteps))(x.rank() < 2 ? b_.reshape(x, ir::padded(x.shape(), 2)) : x);
      if (result.rank() <= 5 && is_small(result)) values_.push_back(result);
    }
    std::vector<Value> outputs = {values_.back(), pick(values_), pick(values_)};
    return std::move(b_).finish(outputs);
  }

 private:
  int below(int limit) { return static_cast<int>(random_() % limit); }

  template <class Items>
  std::ranges::range_value_t<Items> pick(const Items& items) {
    return items[below(static_cast<int>(items.size()))];
  }

  static bool is_small(Value value) {
    const Expr count = sym::substitute(sym::product(value.shape()), [](const sym::Atom& atom) {
      return atom.is_symbol() ? std::optional<Expr>(7) : std::nullopt;
    });
    return count.constant_term() <= 6000;
  }

  /// An earlier value, a weight, a constant or an input, perhaps broadcast or transposed.
  Value operand(DType dtype, const Shape& shape) {
    const int way = below(6);
    const auto fits = [&](Value value) { return value.type() == ir::Type{dtype, shape}; };
    if (const auto earlier = std::ranges::find_if(values_, fits); way < 2 && earlier != values_.end()) return *earlier;
    if (way == 2 && shape.size() >= 2) {
      return b_.transpose(fresh(dtype, ir::joined(ir::leading(shape, 2), {shape.back(), shape[shape.size() - 2]})));
    }
    if (way == 3 && below(3) == 0) return b_.constant({dtype, 1.5}, shape);
    Shape smaller = shape;
    for (Expr& size : smaller) size = way == 4 && below(2) == 0 ? 1 : size;
    return b_.broadcast(fresh(dtype, smaller), shape);
  }

  Value fresh(DType dtype, const Shape& shape) {
    const std::string name = "t" + std::to_string(names_++);
    return ir::is_static(shape) ? b_.weight(name, {dtype, shape}) : b_.input(name, {dtype, shape});
  }

  Value unary(Value x) {
    using enum UnaryKind;
    // Far below zero, GELU has no correct digits in float32, so its result must not stand alone.
    if (below(4) == 0) return b_.add(b_.emit(ir::Gelu{below(2) == 0}, {x}), 1.0);
    if (below(4) == 0) return b_.cast(b_.unary(kAbs, b_.cast(x, kF64)), floats_);
    return b_.unary(pick(std::array{kNeg, kAbs, kTanh, kSigmoid, kErf}), x);
  }

  Value binary(Value x) {
    using enum BinaryKind;
    const Value y = below(5) == 0 ? b_.size_like(x, length()) : operand(floats_, x.shape());
    return b_.binary(pick(std::array{kAdd, kSub, kMul, kMin, kMax}), x, y);
  }

  Value select(Value x) {
    const DType integers = pick(std::array{kI8, kI32, kI64});
    const Value position = b_.cast(b_.iota(x.shape(), below(x.rank())), integers);
    const Value scrambled = b_.mul(b_.mul(position, operand(integers, x.shape())), 37.0);
    const Value is_low = b_.binary(BinaryKind::kLess, scrambled, b_.constant_like(scrambled, 20));
    const Value condition = b_.binary(BinaryKind::kXor, is_low, operand(kBool, x.shape()));
    return b_.select(condition, x, operand(floats_, x.shape()));
  }

  Value reshape(Value x) {
    Shape shape = x.shape();
    const int axis = below(x.rank() - 1);
    if (const std::optional<Expr> half = sym::exact_quotient(shape[axis + 1], 2); half && below(2) == 0) {
      shape[axis + 1] = *half;
      shape.insert(shape.begin() + axis + 1 + below(2), 2);
    } else if (below(4) == 0) {
      std::swap(shape[axis], shape[axis + 1]);
    } else {
      shape[axis] = shape[axis] * shape[axis + 1];
      shape.erase(shape.begin() + axis + 1);
    }
    return b_.reshape(x, shape);
  }

  Value permute(Value x) {
    ir::Axes order = ir::all_axes(x.rank());
    std::shuffle(order.begin(), order.end() - below(2), random_);
    return b_.permute(x, order);
  }

  Value broadcast(Value x) {
    Shape shape = x.shape();
    const auto new_axis = shape.insert(shape.begin() + below(x.rank() + 1), 1);
    x = b_.reshape(x, shape);
    *new_axis = pick(Shape{1, 3, batch()});
    return b_.broadcast(x, shape);
  }

  Value slice(Value x) {
    const int axis = below(x.rank());
    const int step = 1 + below(2);
    const Expr start = sym::min(below(3), x.size(axis));
    return b_.slice(x, axis, start, sym::ceil_div(x.size(axis) - start, step), step);
  }

  Value concat(Value x) {
    const int axis = below(x.rank());
    Shape shape = x.shape();
    shape[axis] = pick(Shape{0, 1, 3, length(), shape[axis]});
    std::vector<Value> parts = {x, unary(operand(floats_, shape)), operand(floats_, shape)};
    std::ranges::shuffle(parts, random_);
    return b_.concat(parts, axis);
  }

  Value gather(Value x) {
    const Shape positions = pick(std::vector<Shape>{{}, {4}, {2, length()}});
    std::vector<Value> indices;
    for (int axis = 0, count = 1 + below(2); axis < count; ++axis) {
      Shape extra = x.shape();
      extra[axis] = 1;
      x = b_.concat({x, b_.constant({floats_, 0.5}, extra)}, axis);  // so that the axis is never empty
      const Value index = operand(kI64, positions);
      indices.push_back(b_.binary(BinaryKind::kRem, index, b_.size_like(index, x.size(axis))));
    }
    return b_.gather(x, indices, true);
  }

  Value reduce(Value x) {
    ir::Axes axes = ir::all_axes(x.rank());
    std::erase_if(axes, [&](int /*axis*/) { return below(2) == 0; });
    if (below(2) == 0) {
      return b_.unary(UnaryKind::kTanh, b_.reduce(below(2) == 0 ? ReduceKind::kMin : ReduceKind::kMax, x, axes));
    }
    return b_.reduce(ReduceKind::kSum, b_.unary(UnaryKind::kAbs, x), axes);
  }

  Value matmul(Value x) {
    const Expr columns = pick(Shape{1, 5, 17, length()});
    if (below(3) == 0) {
      return b_.matmul(x, operand(floats_, ir::joined(ir::leading(x.shape(), 2), {x.size(-1), columns})));
    }
    const Value matrix = operand(floats_, {x.size(-1), columns});
    return below(2) == 0 ? b_.matmul(x, matrix) : b_.emit(ir::Linear{}, {x, matrix, operand(floats_, {columns})});
  }

  Value on_rows(Value x) {
    std::vector<Value> inputs = {b_.unary(UnaryKind::kTanh, x)};
    if (below(3) == 0) return b_.emit(ir::Softmax{}, inputs);
    for (int parameters = below(3); parameters > 0; --parameters) inputs.push_back(operand(floats_, {x.size(-1)}));
    return b_.add(b_.emit(ir::Norm{below(2) == 0, 0.5}, inputs),
                  1.0);  // or the sum of a row would be pure rounding error
  }

  Value attention(Value x) {
    const Expr keys = pick(Shape{1, 9, length()});
    const auto batched = [&](Expr rows, Expr columns) {
      return ir::joined(ir::leading(x.shape(), 2), {rows, columns});
    };
    std::vector<Value> inputs = {b_.unary(UnaryKind::kTanh, x),
                                 b_.unary(UnaryKind::kTanh, operand(floats_, batched(keys, x.size(-1)))),
                                 operand(floats_, batched(keys, 3))};
    if (below(3) > 0) inputs.push_back(operand(below(2) == 0 ? kBool : floats_, batched(x.size(-2), keys)));
    return b_.emit(ir::Attention{.scale = 0.3, .causal = below(3) == 0}, inputs);
  }

  Value scatter(Value x) {
    const Array base = pad(Array(b_, x), 0, 0, 1, 0.5);  // so that the axis is never empty
    const Shape positions = pick(std::vector<Shape>{{}, {4}, {2, length()}});
    const Array updates(b_, operand(floats_, ir::joined(positions, ir::trailing(x.shape(), x.rank() - 1))));
    const std::array<std::optional<ReduceKind>, 3> kinds = {std::nullopt, ReduceKind::kSum, ReduceKind::kMax};
    return ir::scatter(abs(base), {Array(b_, operand(kI64, positions)) % base.size(0)}, abs(updates), pick(kinds),
                       true);
  }

  Value scan(Value x) {
    return abs(Array(b_, x)).scan(below(2) == 0 ? ReduceKind::kSum : ReduceKind::kMin, below(x.rank()));
  }

  /// The keys are exact, so that rounding cannot change their order.
  Value sort(Value x) {
    const int axis = below(x.rank());
    const Array keys(b_, operand(pick(std::array{kBool, kI8, floats_}), x.shape()));
    if (std::ranges::count(values_, keys.value()) != 0) return x;
    return take_along({b_, x}, axis, keys.argsort(axis, below(2) == 0, sym::min(x.size(axis), pick(Shape{2, 999}))));
  }

  /// With a stride, a dilation and enough padding for `size` on each axis.
  ir::Sliding sliding(const ir::Axes& size) {
    ir::Sliding window;
    for (const int taps : size) {
      window.stride.push_back(1 + below(2));
      window.dilation.push_back(1 + below(2));
      window.before.push_back(below(3));
      window.after.push_back(taps * window.dilation.back());
    }
    return window;
  }

  Value convolution(Value x) {
    if (x.rank() < 3 || !x.size(1).is_constant() || x.size(1) == 0) return x;
    const int groups = below(2) == 0 ? 1 : static_cast<int>(x.size(1).constant_term());
    ir::Axes size(x.rank() - 2);
    for (int& taps : size) taps = 1 + below(3);
    const Shape filters = {groups * pick(Shape{1, 3}), sym::floor_div(x.size(1), groups)};
    const Value weight = operand(floats_, ir::joined(filters, {size.begin(), size.end()}));
    return b_.emit(ir::Convolution{sliding(size), groups}, {x, weight, operand(floats_, {filters[0]})});
  }

  Value pool(Value x) {
    ir::Pool op{ReduceKind::kSum,
                ir::Axes(x.rank(), 1),
                {ir::Axes(x.rank(), 1), ir::Axes(x.rank(), 1), ir::Axes(x.rank()), ir::Axes(x.rank())}};
    const int axis = below(x.rank());
    op.size[axis] = op.window.after[axis] = pick(std::array{2, 3, 17});
    op.window.stride[axis] = 1 + below(3);
    return b_.emit(op, {b_.unary(UnaryKind::kAbs, x)});
  }

  /// A loop with two carried values, which may swap in each iteration. One of them is also updated.
  Value loop(Value x) {
    const Array iterations(b_, b_.size_value(sym::min(batch(), 3)));
    const Value other = operand(floats_, x.shape());
    const bool swaps = below(2) == 0;
    return b_.loop({iterations > 0, iterations, x, other}, [&](const std::vector<Value>& values) {
      const Array remaining = Array(b_, values[1]) - 1;
      const Value next = b_.add(b_.unary(UnaryKind::kAbs, values[3]), b_.unary(UnaryKind::kAbs, x));
      return std::vector<Value>{remaining > 0, remaining, swaps ? next : values[3], swaps ? values[2] : next};
    })[2];
  }

  /// The data-dependent size is reduced away, since no later input could have it.
  Value filter(Value x) {
    const Array kept = ir::take({b_, x}, 0, ir::true_positions({b_, operand(kBool, {x.size(0)})}));
    return abs(ir::concat({kept, {b_, x}}, 0)).sum({0});
  }

  Random& random_;
  DType floats_;
  Builder b_;
  std::vector<Value> values_;
  int names_ = 0;
};

}  // namespace

Graph random_graph(Random& random, DType floats, int steps) { return Generator(random, floats).run(steps); }

}  // namespace lowbeam::testing
