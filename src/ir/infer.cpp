#include "ir/infer.h"

#include <algorithm>
#include <climits>

#include "base/checked.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "ir/loops.h"
#include "ir/quantization.h"

namespace lowbeam::ir {
namespace {

/// Dynamic sizes count as 1 here, and are checked at run time.
void check_limits(const Type& type) {
  limits::kRank.check(std::ssize(type.shape), "a tensor");
  int64_t elements = 1;
  for (const Expr size : type.shape) {
    const int64_t factor = size.is_constant() ? std::max<int64_t>(size.constant_term(), 1) : 1;
    if (factor > limits::kElements.max / elements) {
      limits::kElements.refuse("a tensor of shape " + shape_str(type.shape));
    }
    elements *= factor;
  }
}

/// The typing rules. Each `operator()` checks the operands of one operation, and returns the type of its result.
class Rules {
 public:
  Rules(const Op& op, std::span<const Value> inputs) : op_(op), in_(inputs) {}

  Inference run() && {
    Type type = std::visit(*this, op_);
    check_limits(type);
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

  Type operator()(const Bitcast& op) {
    const DType from = only_input().dtype;
    check(size_of(from) == size_of(op.dtype) && is_float(from) == is_integer(op.dtype) && from != DType::kBool,
          "it is between a float and an integer of one size");
    return {op.dtype, in_[0].shape()};
  }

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
    return gathered_type(in_.subspan(1));
  }

  Type operator()(const Scatter& op) {
    check_count(3, in_.size());
    check(in_[1].type() == gathered_type(in_.subspan(2)), "the updates must have the type of what the indices pick");
    check(!op.combines || is_defined_on(step_of(op.kind), in_[0].dtype()), "it is not defined on this dtype");
    return in_[0].type();
  }

  Type operator()(const Scan& op) {
    check(!only_input().shape.empty(), "it takes at least one axis");
    check(is_defined_on(step_of(op.kind), in_[0].dtype()), "it is not defined on this dtype");
    return in_[0].type();
  }

  Type operator()(const ArgSort& op) {
    check(!only_input().shape.empty(), "it takes at least one axis");
    require(sym::less_equal(op.count, in_[0].size(-1)), [&] { return "it has no " + op.count.str() + " elements"; });
    return sized({DType::kI64, joined(leading(in_[0].shape(), 1), {op.count})});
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
    return {op.dtype, matmul_shape()};
  }

  Type operator()(const BindSize& op) {
    check(only_input() == Type{DType::kI64, {}}, "it takes an int64 of rank 0");
    check(op.symbol.as_atom() != nullptr && op.symbol.as_atom()->is_symbol(), "it binds a single symbol");
    return in_[0].type();
  }

  Type operator()(const Carried& /*op*/) { return only_input(); }

  Type operator()(const Loop& op) {
    const size_t count = in_.size() / 2;
    check(count > 0 && in_.size() % 2 == 0, "each carried value needs a next one");
    for (size_t i = 0; i < count; ++i) {
      check(in_[i].op() == Op(Carried{op.loop, static_cast<int>(i)}), "it must start with its own carried values");
      check(in_[i].type() == in_[count + i].type(), "a carried value must keep its type");
    }
    check(in_[0].type() == Type{DType::kBool, {}}, "its condition must be a bool of rank 0");
    return in_[0].type();
  }

  Type operator()(const Final& op) {
    check_count(1, 1);
    check(in_[0].is<Loop>() && op.index >= 0 && op.index < std::ssize(carried_by(in_[0])), "no loop has that value");
    return in_[0].input(op.index).type();
  }

  Type operator()(const Linear& /*op*/) {
    check_count(3, 3);
    check(in_[1].rank() == 2, "the weight must be a matrix");
    check(in_[2].type() == Type{rows_of_floats().dtype, {in_[1].size(1)}}, "the bias must match a row of the weight");
    return {in_[0].dtype(), matmul_shape()};
  }

  Type operator()(const Gelu& /*op*/) {
    check(is_float(only_input().dtype), "it takes floats");
    return in_[0].type();
  }

  Type operator()(const Softmax& /*op*/) {
    check_count(1, 1);
    return rows_of_floats();
  }

  Type operator()(const RoundRows& op) {
    check_count(1, 1);
    if (op.block < 0) fail("the length of a block cannot be {}", op.block);
    return rows_of_floats();
  }

  Type operator()(const RotateHalf& op) {
    check_count(1, 1);
    const Type& x = rows_of_floats();
    check(op.span > 0 && sym::mod(x.shape.back(), checked_mul(op.span, 2)) == 0,
          "a row must hold whole pairs of blocks");
    return x;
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

  Type operator()(const CausalAttention& op) {
    check_count(3, 4);
    check(in_[1].rank() == 3 && in_[2].rank() == 3, "keys and values must be [tokens, heads, depth]");
    Type result = attended(op, in_[1].size(1), in_[2].size(2), in_.subspan(3));
    check(in_[1].type() == Type{result.dtype, {result.shape[0], in_[1].size(1), in_[0].size(2)}},
          "the keys do not match the queries");
    check(in_[2].type() == Type{result.dtype, {result.shape[0], in_[1].size(1), result.shape[2]}},
          "the values do not match the keys");
    return result;
  }

  Type operator()(const WriteCache& op) {
    check_count(4, 4);
    check_cache(in_[0], op.layout);
    check(in_[3].dtype() == DType::kI64 && in_[3].rank() == 1, "the slots must be a vector of int64");
    const auto has_depth = [&](Value x, int depth) {
      return is_float(x.dtype()) && x.shape() == Shape{in_[3].size(0), op.layout.heads, depth};
    };
    check(has_depth(in_[1], op.layout.depth) && has_depth(in_[2], op.layout.value_depth),
          "the keys and values do not match the layout");
    return in_[0].type();
  }

  Type operator()(const PagedAttention& op) {
    check_count(5, 6);
    check_cache(in_[1], op.layout);
    Type result = attended(op.attention, op.layout.heads, op.layout.value_depth, in_.subspan(5));
    check(in_[0].size(2) == op.layout.depth, "the queries do not match the layout");
    check(in_[2].dtype() == DType::kI64 && in_[2].rank() == 2, "the page tables must be a matrix of int64");
    const Type for_each_token{DType::kI64, {result.shape[0]}};
    check(in_[3].type() == for_each_token && in_[4].type() == for_each_token,
          "each token needs a sequence and a position, in int64");
    return result;
  }

  Type operator()(const Convolution& op) {
    check_count(2, 3);
    return convolved(op);
  }

  Type operator()(const PatchMatMul& op) {
    check_count(2, 2);
    const Value x = in_[0];
    const Value weight = in_[1];
    check(x.rank() >= 3 && weight.rank() == 3 && rows_of_floats().dtype == weight.dtype(), "the operands do not fit");
    const Shape size(op.size.begin(), op.size.end());
    const Shape spatial = output_lengths(op.window, {x.shape().begin() + 1, x.shape().end() - 1}, size);
    const Expr channels = sym::floor_div(weight.size(1), sym::product(size));
    check(channels * sym::product(size) == weight.size(1), "the weight does not match the window");
    check_groups(op.groups, x.size(-1), channels, weight.size(0) * weight.size(2));
    check(op.dtype == x.dtype() || op.dtype == compute_type(x.dtype()), "it cannot give this dtype");
    return {op.dtype, joined(joined({x.size(0)}, spatial), {weight.size(0) * weight.size(2)})};
  }

  Type operator()(const Pool& op) {
    check(is_defined_on(step_of(op.kind), only_input().dtype), "it is not defined on this dtype");
    return {in_[0].dtype(), output_lengths(op.window, in_[0].shape(), {op.size.begin(), op.size.end()})};
  }

  Type operator()(const GroupedMatMul& /*op*/) {
    check_count(3, 3);
    const Value weight = in_[1];
    check(in_[0].rank() == 2 && weight.rank() == 3, "it takes a matrix and a stack of matrices");
    check(rows_of_floats() == Type{weight.dtype(), {in_[0].size(0), weight.size(1)}}, "the operands do not match");
    check(in_[2].type() == Type{DType::kI64, {weight.size(0)}}, "each group needs an end, in int64");
    return {weight.dtype(), {in_[0].size(0), weight.size(2)}};
  }

  Type operator()(const Quantize& op) {
    check_blocks();
    check(is_float(in_[0].dtype()), "it takes floats");
    check_quantized_range(op.dtype, op.min, op.max);
    return {op.dtype, in_[0].shape()};
  }

  Type operator()(const Dequantize& op) {
    check_blocks();
    check(is_float(op.dtype), "it gives floats");
    check_quantized_range(in_[0].dtype(), op.min, op.max);
    return {op.dtype, in_[0].shape()};
  }

  Type operator()(const Bilinear& /*op*/) {
    check_count(4, 4);
    const Type& x = wide_floats(4);
    const Type coordinates{x.dtype, in_[1].shape()};
    check(x.shape.size() == 4 && in_[1].dtype() == DType::kI64 && in_[2].type() == coordinates &&
              in_[3].type() == coordinates,
          "it takes images, and three indices of one shape");
    return {x.dtype, joined(coordinates.shape, {x.shape[3]})};
  }

  Type operator()(const Nms& /*op*/) {
    check_count(1, 2);
    const Shape each = {wide_floats(2).shape[0]};
    check(in_[0].shape() == joined(each, {4}), "the boxes must be rows of 4");
    check(in_.size() == 1 || in_[1].type() == Type{DType::kI64, each}, "each box needs a group, in int64");
    return {DType::kBool, each};
  }

  Type operator()(const RoiAlign& op) {
    check(op.samples >= 0, "the number of samples is negative");
    return pooled_regions(op.bins);
  }

  Type operator()(const RoiPool& op) { return pooled_regions(op.bins); }

  Type operator()(const DeformConv& op) {
    check_count(4, 5);
    check(wide_floats(4).shape.size() == 4, "it takes images");
    check(op.offset_groups > 0 && sym::mod(in_[0].size(1), op.offset_groups) == 0,
          "the offset groups must divide the channels");
    Type result = convolved(op.convolution);
    const auto for_each_tap = [&](int parts) {
      const Expr taps = in_[1].size(2) * in_[1].size(3) * op.offset_groups;
      return Type{result.dtype, {result.shape[0], taps * parts, result.shape[2], result.shape[3]}};
    };
    check(in_[3].type() == for_each_tap(2) && (in_.size() == 4 || in_[4].type() == for_each_tap(1)),
          "each tap of each pixel needs its offsets and its factor");
    return result;
  }

  Type operator()(const Factorize& op) {
    check_count(1, 1);
    const Type& x = wide_floats(2);
    check(op.kind == FactorKind::kQr || op.kind == FactorKind::kSvd || in_[0].size(-2) == in_[0].size(-1),
          "the matrices must be square");
    Expr elements = 0;
    for (const Shape& factor : op.factor_shapes(in_[0].size(-2), in_[0].size(-1)))
      elements = elements + sym::product(factor);
    return {x.dtype, joined(leading(x.shape, 2), {elements})};
  }

  Type operator()(const SolveTriangular& /*op*/) {
    check_count(2, 2);
    const Type& a = wide_floats(2);
    check(in_[0].size(-2) == in_[0].size(-1), "the matrices must be square");
    check(in_[1].rank() >= 2 && in_[1].type() == Type{a.dtype, joined(leading(a.shape, 1), {in_[1].size(-1)})},
          "the right sides do not match the matrices");
    return in_[1].type();
  }

  Type operator()(const Resize& op) {
    const Type& x = only_input();
    check(x.shape.size() >= 3 && x.shape.size() <= 5 && op.shape.size() == x.shape.size() &&
              op.shape[0] == x.shape[0] && op.shape[1] == x.shape[1],
          "it resizes the last one, two or three axes of a batch of channels");
    check(op.mode < ResizeMode::kLinear || is_float(x.dtype), "it interpolates floats only");
    check(std::ranges::all_of(op.factors, [](double factor) { return factor >= 0; }), "a factor is negative");
    for (size_t axis = 2; axis < x.shape.size(); ++axis) {
      require(sym::less(0, x.shape[axis]), [] { return "there is nothing to resize"; });
    }
    return sized({x.dtype, op.shape});
  }

  Type operator()(const GridSample& /*op*/) {
    check_count(2, 2);
    const Value grid = in_[1];
    const int spatial = in_[0].rank() - 2;
    check(spatial >= 2 && spatial <= 3 && grid.rank() == in_[0].rank() && grid.dtype() == rows_of_floats().dtype &&
              grid.size(0) == in_[0].size(0) && grid.size(-1) == spatial,
          "the grid does not match the images");
    return {grid.dtype(), joined({grid.size(0), in_[0].size(1)}, trailing(leading(grid.shape(), 1), spatial))};
  }

  Type operator()(const ConvTranspose& op) {
    check_count(2, 3);
    const Value x = in_[0];
    const Value weight = in_[1];
    const auto& [window, groups] = op.convolution;
    check(x.rank() >= 3 && x.rank() == weight.rank() && x.size(1) == weight.size(0), "the weight does not match");
    check(x.dtype() == weight.dtype() && x.dtype() != DType::kBool, "they must be numbers of one dtype");
    check(groups >= 1 && sym::mod(x.size(1), groups) == 0, "the groups do not divide the channels");
    Shape shape = {x.size(0), weight.size(1) * groups};
    check(in_.size() == 2 || in_[2].type() == Type{x.dtype(), {shape[1]}}, "the bias must match the filters");
    check_window(window, x.rank() - 2);
    check(has_all_at_least(0, op.extra, x.rank() - 2), "each axis needs an output padding of at least 0");
    for (int axis = 0; axis < x.rank() - 2; ++axis) {
      const Expr taps = weight.size(2 + axis);
      if (window.dilation[axis] > 1 || sym::mod(taps, window.stride[axis]) != 0) {
        limits::kPhases.check(window.stride[axis], "its stride");
      }
      check((taps * window.dilation[axis]).range().min <= INT_MAX / 2, "the window is too wide");
      require(sym::less(0, taps), [] { return "its window is empty"; });
      shape.push_back(op.count(axis, x.size(2 + axis), taps));
    }
    return sized({x.dtype(), shape});
  }

  Type operator()(const GroupNorm& op) {
    check_count(1, 3);
    check(rows_of_floats().shape.size() >= 2, "it takes a batch of channels");
    for (const Value vector : in_.subspan(1)) {
      check(vector.type() == Type{in_[0].dtype(), {in_[0].size(1)}}, "scale and bias must match the channels");
    }
    const auto why = [] { return "the groups do not divide the channels"; };
    if (op.groups == in_[0].size(1)) return in_[0].type();
    require(sym::less(0, op.groups), why);
    require(sym::equal(sym::mod(in_[0].size(1), op.groups), 0), why);
    return in_[0].type();
  }

  Type operator()(const Recurrent& op) {
    check_count(4, 5);
    const auto& [dtype, x] = rows_of_floats();
    check(x.size() == 3 && in_[3].rank() == 3 && (in_[3].size(0) == 1 || in_[3].size(0) == 2),
          "it takes a batch of sequences, in one direction or two");
    check(std::ranges::is_permutation(op.gates, all_axes(gate_count(op.cell))), "the gates are not those of the cell");
    const Expr directions = in_[3].size(0);
    const Expr width = in_[3].size(2);
    const Expr gates = gate_count(op.cell) * width;
    const std::array<Shape, 4> shapes = {Shape{state_count(op.cell), directions, x[1], width},
                                         {directions, gates, x[2]},
                                         {directions, gates, width},
                                         {directions, 2, gates}};
    for (size_t i = 1; i < in_.size(); ++i) {
      check(in_[i].type() == Type{dtype, shapes.at(i - 1)}, "the states or the weights do not match");
    }
    return {dtype, {x[0] + state_count(op.cell), x[1], directions * width}};
  }

  Type operator()(const Dft& op) {
    check_count(2, 2);
    check(rows_of_floats() == in_[1].type(), "both parts must have one type");
    require(sym::less_equal(op.count, in_[0].size(-1)), [] { return "there are not so many frequencies"; });
    return sized({in_[0].dtype(), joined(joined({2}, leading(in_[0].shape(), 1)), {op.count})});
  }

  Type operator()(const SearchSorted& /*op*/) {
    check_count(2, 2);
    const Value sorted = in_[0];
    const Value values = in_[1];
    check(sorted.rank() >= 1 && values.rank() >= 1 && sorted.dtype() == values.dtype() &&
              (sorted.rank() == 1 || leading(sorted.shape(), 1) == leading(values.shape(), 1)),
          "the values do not match the sorted rows");
    return {DType::kI64, values.shape()};
  }

  Type operator()(const FakeQuantize& op) {
    check_count(3, 3);
    check(is_float(in_[0].dtype()) && op.min <= op.max, "it takes floats and a range");
    for (const Value parameter : in_.subspan(1)) {
      check(parameter.dtype() == in_[0].dtype() && parameter.rank() == in_[0].rank(), "the operands do not match");
      for (const int axis : all_axes(parameter.rank())) {
        check(parameter.size(axis) == 1 || parameter.size(axis) == in_[0].size(axis), "they do not broadcast");
      }
    }
    return in_[0].type();
  }

 private:
  [[noreturn]] void refuse(std::string_view why) const {
    const std::string operands = join(in_, [](Value input) { return input.type().str(); });
    fail("{}({}) is not valid: {}", name_of(op_), operands, why);
  }

  void check(bool holds, std::string_view why) const {
    if (!holds) refuse(why);
  }

  void check_count(size_t min, size_t max) const {
    check(in_.size() >= min && in_.size() <= max, "the number of operands is wrong");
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

  Type convolved(const Convolution& op) {
    const Value x = in_[0];
    const Value weight = in_[1];
    check(x.rank() >= 3 && x.rank() == weight.rank(), "input and weight must have one rank, of at least 3");
    check(x.dtype() == weight.dtype() && x.dtype() != DType::kBool, "they must be numbers of one dtype");
    check(in_.size() == 2 || in_[2].type() == Type{x.dtype(), {weight.size(0)}}, "the bias must match the filters");
    check_groups(op.groups, x.size(1), weight.size(1), weight.size(0));
    const int spatial = x.rank() - 2;
    return {x.dtype(), joined({x.size(0), weight.size(0)}, output_lengths(op.window, trailing(x.shape(), spatial),
                                                                          trailing(weight.shape(), spatial)))};
  }

  /// The type of the first operand, which must have at least this rank.
  const Type& wide_floats(int rank) const {
    check(in_[0].dtype() == DType::kF32 || in_[0].dtype() == DType::kF64, "it takes float32 or float64");
    check(in_[0].rank() >= rank, "its first operand has too few axes");
    return in_[0].type();
  }

  Type pooled_regions(const Bins& bins) const {
    check_count(3, 3);
    const Type& x = wide_floats(4);
    check(x.shape.size() == 4 && in_[1].dtype() == DType::kI64 && in_[1].rank() == 1,
          "it takes images, and a vector of their numbers");
    check(in_[2].type() == Type{x.dtype, {in_[1].size(0), 4}}, "each number needs a box");
    check(bins.rows > 0 && bins.columns > 0, "a box needs at least one bin");
    return {x.dtype, {in_[1].size(0), x.shape[1], bins.rows, bins.columns}};
  }

  Type gathered_type(std::span<const Value> indices) const {
    check(std::ssize(indices) <= in_[0].rank(), "there are more indices than axes");
    for (const Value index : indices) {
      check(index.type() == Type{DType::kI64, indices[0].shape()}, "the indices must be int64, and of one shape");
    }
    const int kept = in_[0].rank() - static_cast<int>(indices.size());
    return {in_[0].dtype(), joined(indices[0].shape(), trailing(in_[0].shape(), kept))};
  }

  /// The result of a decoder's attention, whose queries are the first operand. `sinks` has at most one value.
  Type attended(const CausalAttention& op, Expr key_heads, Expr value_depth, std::span<const Value> sinks) const {
    const Type& query = rows_of_floats();
    check(query.shape.size() == 3, "the queries must be [tokens, heads, depth]");
    for (const Expr size : {query.shape[1], query.shape[2], key_heads, value_depth}) {
      check(size.is_constant() && size.constant_term() > 0, "heads and depths must be static, and at least 1");
    }
    check(sym::mod(query.shape[1], key_heads) == 0, "the key heads must divide the query heads");
    check(op.soft_cap >= 0 && op.window >= 0 && op.chunk >= 0, "a cap, a window or a chunk is negative");
    check(sinks.empty() || (is_float(sinks[0].dtype()) && sinks[0].shape() == Shape{query.shape[1]}),
          "each query head needs one sink");
    return {query.dtype, {query.shape[0], query.shape[1], value_depth}};
  }

  void check_cache(Value cache, const PageLayout& layout) const {
    check(cache.rank() == 2 && cache.size(1).is_constant() && compute_type(cache.dtype()) == DType::kF32,
          "the cache must be a matrix of floats, with rows of a static length");
    check(layout.offset >= 0 && layout.heads > 0 && layout.depth > 0 && layout.value_depth > 0 &&
              layout.heads <= (cache.size(1).constant_term() - layout.offset) / layout.head_size(),
          "the layout does not fit in a page");
  }

  void check_quantized_range(DType dtype, int min, int max) const {
    const auto holds = [&](int limit) { return Scalar(dtype, limit).to_integer() == limit; };
    if (!is_integer(dtype) || min > max || !holds(min) || !holds(max)) {
      refuse(fmt::format("{} has no integers from {} to {}", lowbeam::name_of(dtype), min, max));
    }
  }

  void check_blocks() const {
    check_count(3, 3);
    check(is_float(in_[1].dtype()) && in_[2].dtype() != DType::kBool, "the scale must be float, and the zero a number");
    check(in_[1].rank() == in_[0].rank() && in_[2].rank() == in_[0].rank(), "the operands must have one rank");
    for (int axis = 0; axis < in_[0].rank(); ++axis) {
      const Expr count = block_count(in_, axis);
      const Expr size = in_[0].size(axis);
      check(in_[2].size(axis) == 1 || in_[2].size(axis) == count, "scale and zero must have the same blocks");
      check(count == 1 || count == size || (count.is_constant() && count != 0 && sym::mod(size, count) == 0),
            "the blocks must divide each axis evenly");
    }
  }

  void check_groups(int groups, Expr channels, Expr channels_of_group, Expr filters) {
    check(groups >= 1 && channels == channels_of_group * groups, "the weight does not match the input's channels");
    require(sym::equal(sym::mod(filters, groups), 0), [] { return "the groups do not divide the filters"; });
  }

  static bool has_all_at_least(int min, const Axes& numbers, size_t count) {
    return numbers.size() == count && std::ranges::all_of(numbers, [&](int n) { return n >= min; });
  }

  void check_window(const Sliding& window, size_t rank) const {
    check(has_all_at_least(1, window.stride, rank) && has_all_at_least(1, window.dilation, rank) &&
              has_all_at_least(0, window.before, rank) && has_all_at_least(0, window.after, rank),
          "each axis needs a stride and a dilation of at least 1, and padding of at least 0");
  }

  /// The output length of a sliding window along each axis.
  Shape output_lengths(const Sliding& window, const Shape& lengths, const Shape& size) {
    check(size.size() == lengths.size(), "the window needs a size for each axis");
    check_window(window, lengths.size());
    Shape counts;
    for (int axis = 0; axis < std::ssize(lengths); ++axis) {
      counts.push_back(window.count(axis, lengths[axis], size[axis]));
      require(sym::less(0, size[axis]), [] { return "the window is empty"; });
      if (counts.back() == lengths[axis]) continue;  // so a batch may be empty
      require(sym::less(0, counts.back()), [] { return "the window is larger than the padded input"; });
    }
    return counts;
  }

  Shape matmul_shape() const {
    const Value a = in_[0];
    const Value b = in_[1];
    const bool reads_float8 = std::holds_alternative<MatMul>(op_) && a.dtype() == DType::kF32 && is_float8(b.dtype());
    check((a.dtype() == b.dtype() || reads_float8) && a.dtype() != DType::kBool,
          "the operands must be numbers of one dtype");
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
