#include "writers/mlir/tosa/emitter.h"

#include <fmt/core.h>

#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "base/error.h"
#include "ir/loops.h"
#include "writers/mlir/tosa/integers.h"

namespace lowbeam::mlir::tosa {
namespace {

using ir::Axes;
using ir::Value;

/// Whether the value is made anew wherever it is read, and in whichever order of axes.
bool is_literal(Value node) {
  if (node.is<ir::Broadcast>() || node.is<ir::Permute>()) return is_literal(node.input());
  return node.inputs().empty() && !node.is<ir::Input>();
}

/// Has one call operator for each kind of node, which gives its value in its own order of axes. A value may be shorter
/// than its node along the axes on which it is constant, since elementwise operators broadcast. A node is emitted when
/// it is first read, so the floats that `Integers` bypasses never are.
class Emitter {
 public:
  Emitter(const writers::Program& program, Module& module)
      : program_(program),
        source_(program.graph()),
        f_(module),
        loops_(source_),
        orders_(choose_orders(source_)),
        integers_(program, orders_, f_, [this](Value node, const Axes& order) { return whole(node, order); }) {}

  std::string run() && {
    for (const Value input : source_.inputs) {
      values_[key(input)] = f_.argument(input.as<ir::Input>()->name, type_of(input));
    }
    emit_in_order(ir::Loops::kOutside);
    return f_.finish(plain(source_.outputs));
  }

  template <class T>
  Ssa operator()(const T& /*op*/, Value /*node*/) {
    bug("{} was not lowered", T::kName);
  }

  Ssa operator()(const ir::SizeValue& op, Value /*node*/) {
    return f_.scalar({DType::kI64, op.size.constant_term()}, 0);
  }

  Ssa operator()(const ir::Iota& op, Value /*node*/) {
    const Tensor positions = Tensor::uninitialized(DType::kI32, {op.length.constant_term()});
    std::iota(positions.data<int32_t>(), positions.data<int32_t>() + positions.count(), 0);
    return f_.constant("positions", positions);
  }

  Ssa operator()(const ir::Unary& op, Value node) {
    const Ssa x = operands(node)[0];
    if (op.kind == UnaryKind::kNeg) return f_.negate(x);
    if (op.kind != UnaryKind::kNot) return f_.elementwise(name_of(op.kind), {x});
    return f_.elementwise(node.dtype() == DType::kBool ? "logical_not" : "bitwise_not", {x});
  }

  Ssa operator()(const ir::Binary& op, Value node) {
    using enum BinaryKind;
    if (op.kind == kDiv && is_float(node.dtype()))
      return f_.elementwise("reciprocal", {get(node.input(1), orders_[node])});
    const Ssas in = operands(node);
    const bool is_logical = node.dtype() == DType::kBool;
    switch (op.kind) {
      case kMul: return f_.multiply(in[0], in[1]);
      case kDiv: return f_.elementwise("intdiv", in);
      case kMin: return f_.elementwise(is_logical ? "logical_and" : "minimum", in);
      case kMax: return f_.elementwise(is_logical ? "logical_or" : "maximum", in);
      case kAnd:
      case kOr:
      case kXor: return f_.elementwise(fmt::format("{}_{}", is_logical ? "logical" : "bitwise", name_of(op.kind)), in);
      case kEqual: return f_.elementwise("equal", in, DType::kBool);
      case kLess: return f_.elementwise("greater", {in[1], in[0]}, DType::kBool);
      case kLessEqual: return f_.elementwise("greater_equal", {in[1], in[0]}, DType::kBool);
      default: return f_.elementwise(name_of(op.kind), in);
    }
  }

  Ssa operator()(const ir::Select& /*op*/, Value node) { return f_.elementwise("select", operands(node)); }

  Ssa operator()(const ir::Cast& op, Value node) {
    Ssa x = operands(node)[0];
    if (node.input().dtype() == DType::kU8) {
      x = f_.cast(x, DType::kI32);
      x = f_.elementwise("bitwise_and", {x, f_.like(x, UINT8_MAX)});
    }
    if (is_float(x.dtype()) && is_integer(op.dtype)) {  // it truncates, and then wraps
      x = f_.cast(x, DType::kF32);
      const Ssa is_negative = f_.elementwise("greater", {f_.like(x, 0), x}, DType::kBool);
      x = f_.cast(f_.elementwise("select", {is_negative, f_.elementwise("ceil", {x}), f_.elementwise("floor", {x})}),
                  DType::kI32);
    }
    return f_.cast(x, stand_in(op.dtype));
  }

  Ssa operator()(const ir::Quantize& op, Value node) {
    const Ssas in = operands(node);
    const Ssa steps =
        f_.clamp(f_.cast(f_.multiply(in[0], f_.elementwise("reciprocal", {in[1]})), DType::kI32), -256, 256);
    return f_.cast(f_.clamp(f_.elementwise("add", {steps, f_.cast(in[2], DType::kI32)}), op.min, op.max), DType::kI8);
  }

  Ssa operator()(const ir::Dequantize& /*op*/, Value node) {
    const Ssas in = operands(node);
    return f_.multiply(f_.elementwise("sub", {f_.cast(in[0], DType::kF32), f_.cast(in[2], DType::kF32)}), in[1]);
  }

  Ssa operator()(const ir::Reshape& op, Value node) { return f_.reshape(plain(node.input()), op.shape); }

  Ssa operator()(const ir::Slice& op, Value node) {
    const Axes& order = orders_[node];
    return f_.slice(whole(node.input(), order), places_of({op.axis}, order)[0], op.start.constant_term(),
                    op.length.constant_term());
  }

  Ssa operator()(const ir::Concat& op, Value node) {
    const Axes& order = orders_[node];
    Ssas parts;
    for (const Value part : node.inputs()) parts.push_back(whole(part, order));
    return f_.op("concat", parts, {parts[0].dtype(), ir::permuted(node.shape(), order)},
                 fmt::format("axis = {} : i32", places_of({op.axis}, order)[0]));
  }

  // An index out of range has poisoned the results, but must not be read either.
  Ssa operator()(const ir::Gather& /*op*/, Value node) {
    const Value table = node.input(0);
    const ir::Expr width = sym::product(ir::trailing(table.shape(), table.rank() - 1));
    const ir::Expr count = sym::product(node.input(1).shape());
    Ssa index = f_.reshape(plain(node.input(1)), {1, count});
    if (!program_.bounds().is_within(node.input(1), 0, table.size(0) - 1))
      index = f_.clamp(index, 0, table.size(0).constant_term() - 1);
    const Ssa rows = f_.reshape(plain(table), {1, table.size(0), width});
    return f_.reshape(f_.op("gather", {rows, index}, {rows.dtype(), {1, count, width}}), node.shape());
  }

  Ssa operator()(const ir::Reduce& op, Value node) {
    return f_.reduce(op.kind, whole(node.input(), orders_[node]), places_of(op.axes, orders_[node]));
  }

  Ssa operator()(const ir::MatMul& /*op*/, Value node) {
    const Ssas in = plain(node.inputs());
    return f_.matmul(in[0], in[1]);
  }

  Ssa operator()(const ir::Convolution& /*op*/, Value node) {
    const Ssa x = whole(node.input(0), orders_[node]);
    const Ssa filters = whole(node.input(1), Function::filter_order(node));
    return f_.convolve(node, x, filters,
                       node.inputs().size() > 2 ? plain(node.input(2)) : f_.scalar({node.dtype(), 0}, 1));
  }

  Ssa operator()(const ir::Pool& op, Value node) {
    Ssa pooled = f_.pool(node, whole(node.input(), orders_[node]));
    if (op.kind == ReduceKind::kMax) return pooled;
    return f_.multiply(pooled,
                       f_.like(pooled, std::accumulate(op.size.begin(), op.size.end(), 1.0, std::multiplies())));
  }

  // A region sees nothing around it, so whatever the body reads from outside is carried too.
  Ssa operator()(const ir::Loop& op, Value node) {
    const std::vector<Value> own = ir::carried_by(node);
    std::vector<Value> carried = own;
    std::vector<Value> next = ir::next_of(node);
    Ssas initial;
    for (const Value value : own) initial.push_back(plain(value.input()));
    for (const Value value : read_from_outside(node)) {
      initial.push_back(plain(value));
      carried.push_back(value);
      next.push_back(value);
    }
    const std::vector<ir::Type> types = types_of(initial);
    const std::string test = f_.region(types, [](const Ssas& now) { return Ssas{now[0]}; });
    auto outer = std::exchange(values_, {});
    const std::string body = f_.region(types, [&](const Ssas& now) {
      for (size_t i = 0; i < carried.size(); ++i) values_[key(carried[i])] = now[i];
      emit_in_order(op.loop);
      Ssas results = plain(next);
      // IREE fails on some loops whose body does not read the condition.
      if (!next[0].is<ir::Constant>()) results[0] = f_.elementwise("logical_and", {now[0], results[0]});
      return results;
    });
    values_ = std::move(outer);
    const Ssas last = f_.compound("while_loop", initial, types, "", {test, body});
    for (size_t i = 0; i < own.size(); ++i) values_[key(own[i])] = last[i];
    return last[0];
  }

  Ssa operator()(const ir::Final& op, Value node) {
    get(node.input(), orders_[node.input()]);
    return plain(node.input().input(op.index));
  }

 private:
  using Key = std::pair<int, Axes>;

  static Key key(Value node) { return {node.id(), ir::all_axes(node.rank())}; }
  static ir::Type type_of(Value node) { return {stand_in(node.dtype()), node.shape()}; }

  /// Emitting in the graph's order keeps the recursion of `get` shallow.
  void emit_in_order(int loop) {
    for (const Value node : loops_.body(loop)) {
      const bool is_lazy =
          is_literal(node) || ir::is_view(node.op()) || node.is<ir::Dequantize>() || integers_.covers(node);
      if (!is_lazy) get(node, orders_[node]);
    }
  }

  /// The values, other than literals, that a loop's body or an inner loop's reads from around the loop.
  std::vector<Value> read_from_outside(Value loop) const {
    const int number = loop.as<ir::Loop>()->loop;
    std::vector<Value> read = ir::next_of(loop);
    for (const Value node : loops_.body(number)) {
      const std::vector<Value> inputs = node.is<ir::Loop>() ? read_from_outside(node) : node.inputs();
      read.insert(read.end(), inputs.begin(), inputs.end());
      if (!node.is<ir::Loop>()) continue;
      for (const Value carried : ir::carried_by(node)) read.push_back(carried.input());
    }
    std::set<int> seen;
    std::erase_if(read, [&](Value value) {
      return loops_.home(value) == number || is_literal(value) || !seen.insert(value.id()).second;
    });
    return read;
  }

  Ssa get(Value node, const Axes& order) {
    if (const auto known = values_.find({node.id(), order}); known != values_.end()) return known->second;
    const ir::Origin outer = std::exchange(f_.origin, node.origin());
    Ssa value = make(node, order);
    f_.origin = outer;
    return values_[{node.id(), order}] = std::move(value);
  }

  Ssa make(Value node, const Axes& order) {
    if (const auto given = values_.find(key(node)); given != values_.end() && !is_literal(node))
      return f_.transpose(given->second, order);
    if (const auto* constant = node.as<ir::Constant>()) return f_.scalar(constant->value, order.size());
    if (node.is<ir::Weight>()) return f_.constant(program_.weight_name(node), program_.weight(node).permuted(order));
    if (node.is<ir::Broadcast>()) return get(node.input(), order);
    if (const auto* permute = node.as<ir::Permute>()) return get(node.input(), ir::permuted(permute->order, order));
    if (order != orders_[node]) return reordered(f_, get(node, orders_[node]), orders_[node], order);
    if (const std::optional<Ssa> computed = integers_.compute(node)) return *computed;
    return std::visit([&](const auto& op) { return (*this)(op, node); }, node.op());
  }

  Ssa whole(Value node, const Axes& order) { return f_.broadcast(get(node, order), ir::permuted(node.shape(), order)); }
  Ssa plain(Value node) { return whole(node, ir::all_axes(node.rank())); }

  Ssas plain(const std::vector<Value>& nodes) {
    Ssas values;
    for (const Value node : nodes) values.push_back(plain(node));
    return values;
  }

  Ssas operands(Value node) {
    Ssas values;
    for (const Value input : node.inputs()) values.push_back(get(input, orders_[node]));
    return values;
  }

  const writers::Program& program_;
  const ir::Graph& source_;
  Function f_;
  ir::Loops loops_;
  ir::PerValue<Axes> orders_;
  Integers integers_;
  /// Keyed by the node's id and the order of its axes.
  std::map<Key, Ssa> values_;
};

}  // namespace

std::string emit_function(const writers::Program& program, Module& module) { return Emitter(program, module).run(); }

}  // namespace lowbeam::mlir::tosa
