#include "writers/mlir/linalg/emitter.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "ir/loops.h"
#include "writers/mlir/linalg/convolution.h"
#include "writers/mlir/linalg/ordering.h"
#include "writers/mlir/linalg/reduction.h"
#include "writers/mlir/linalg/scalar.h"
#include "writers/mlir/syntax.h"

namespace lowbeam::mlir::linalg {
namespace {

using ir::Value;
using Elements = std::span<const std::string>;

/// Has one call operator for each primitive. Views and constants are emitted only when something needs them
/// materialized, since broadcasting belongs in the indexing maps.
class Emitter {
 public:
  Emitter(const writers::Program& program, Module& module)
      : program_(program), source_(program.graph()), module_(module), f_(program), loops_(source_), tensors_(source_) {}

  std::string run() && {
    for (size_t i = 0; i < source_.inputs.size(); ++i) tensors_[source_.inputs[i]] = f_.arguments()[i];
    f_.check_inputs();
    f_.guard();
    for (const Value node : source_.nodes) {
      if (node.is<ir::Weight>() && !loops_.empty()) materialize(node);  // once, where every loop can see it
    }
    emit_body(ir::Loops::kOutside);
    std::vector<TensorValue> results;
    results.reserve(source_.outputs.size());
    for (const Value output : source_.outputs) results.push_back(materialize(output));
    return std::move(f_).finish(results);
  }

  template <class T>
  TensorValue operator()(const T& /*op*/, Value /*node*/) {
    bug("{} was not lowered", T::kName);
  }

  TensorValue operator()(const ir::Weight& /*op*/, Value node) {
    const Tensor& data = program_.weight(node);
    // IREE demotes float64 by default, and folds reads of single elements. It can do either only with a literal.
    if (data.count() == 1 && node.dtype() == DType::kBool) return f_.filled(data.at(0), node.shape());
    if (node.dtype() == DType::kF64 || data.count() == 1) {
      return {f_.op("arith.constant dense<\"0x{}\"> : {}", hexadecimal(data.dense().bytes().text()),
                    type_text(node.type())),
              node.type()};
    }
    const ir::Type stored = ir::type_of(as_stored(data));
    TensorValue tensor{
        f_.op("{} {} : {}", module_.storage() == Module::Storage::kParameters ? "util.global.load" : "arith.constant",
              module_.add_weight(program_.weight_name(node), as_stored(data)), type_text(stored)),
        stored};
    if (stored == node.type()) return tensor;
    return generate(node, {{tensor, ir::all_axes(node.rank())}}, [&](Elements x) {
      return node.dtype() == DType::kBool ? scalar_cast(f_, x[0], DType::kI8, DType::kBool)
                                          : f_.op("arith.bitcast {} : i8 to {}", x[0], type_text(node.dtype()));
    });
  }

  TensorValue operator()(const ir::Constant& op, Value /*node*/) { return f_.filled(op.value, op.shape); }

  TensorValue operator()(const ir::SizeValue& op, Value node) {
    return {f_.op("tensor.from_elements {} : tensor<i64>", f_.op("arith.index_cast {} : index to i64", f_(op.size))),
            node.type()};
  }

  TensorValue operator()(const ir::Iota& /*op*/, Value node) {
    return generate(node, {}, [&](Elements /*x*/) {
      return f_.op("arith.index_cast {} : index to i64", f_.op("linalg.index 0 : index"));
    });
  }

  TensorValue operator()(const ir::Unary& op, Value node) {
    return map(node, node.inputs(), [&](Elements x) { return scalar_unary(f_, op.kind, x[0], node.dtype()); });
  }

  TensorValue operator()(const ir::Binary& op, Value node) {
    return map(node, node.inputs(),
               [&](Elements x) { return scalar_binary(f_, op.kind, x[0], x[1], node.input().dtype()); });
  }

  TensorValue operator()(const ir::Cast& op, Value node) {
    return map(node, node.inputs(), [&](Elements x) { return scalar_cast(f_, x[0], node.input().dtype(), op.dtype); });
  }

  TensorValue operator()(const ir::Bitcast& op, Value node) {
    return map(node, node.inputs(), [&](Elements x) {
      return f_.op("arith.bitcast {} : {} to {}", x[0], type_text(node.input().dtype()), type_text(op.dtype));
    });
  }

  TensorValue operator()(const ir::Select& /*op*/, Value node) {
    return map(node, node.inputs(), [&](Elements x) {
      return f_.op("arith.select {}, {}, {} : {}", x[0], x[1], x[2], type_text(node.dtype()));
    });
  }

  TensorValue operator()(const ir::Reshape& op, Value node) { return reshape(f_, materialize(node.input()), op.shape); }

  TensorValue operator()(const ir::Permute& op, Value node) {
    const TensorValue x = materialize(node.input());
    return {f_.op("linalg.transpose ins({}) outs({}) permutation = {}", typed(x), typed(f_.empty(node.type())),
                  bracketed(op.order)),
            node.type()};
  }

  TensorValue operator()(const ir::Broadcast& /*op*/, Value node) {
    return map(node, {node}, [](Elements x) { return x[0]; });
  }

  TensorValue operator()(const ir::Slice& op, Value node) {
    const TensorValue x = materialize(node.input());
    std::vector<std::string> offsets(node.rank(), "0");
    Extents steps(node.rank(), 1);
    offsets[op.axis] = f_.number_or_size(op.start);
    steps[op.axis] = op.step;
    return slice(x, offsets, node.shape(), steps);
  }

  TensorValue operator()(const ir::Concat& op, Value node) {
    const std::string names = join(node.inputs(), [&](Value part) { return materialize(part).name; });
    const std::string types = join(node.inputs(), [](Value part) { return type_text(part.type()); });
    return {f_.op("tensor.concat dim({}) {} : ({}) -> {}", op.axis, names, types, type_text(node.type())), node.type()};
  }

  TensorValue operator()(const ir::Gather& op, Value node) {
    const TensorValue source = materialize(node.input());
    const std::vector<Value> indices(node.inputs().begin() + 1, node.inputs().end());
    if (sym::product(indices[0].shape()) == 1) {  // one position is just a slice
      const ir::Shape shape = one_position_of(source.type.shape, indices.size());
      return reshape(f_, slice(source, offsets_at(source, indices, op.wraps), shape, Extents(shape.size(), 1)),
                     node.shape());
    }
    std::vector<std::string> position(indices.size());
    std::vector<std::string> sizes(indices.size());
    for (size_t axis = 0; axis < sizes.size(); ++axis) sizes[axis] = integer(source.type.shape[axis]);
    return map(node, indices, [&](Elements x) {
      for (size_t axis = 0; axis < indices.size(); ++axis) {
        position[axis] = clamped_position(x[axis], sizes[axis], op.wraps);
      }
      for (int loop = indices[0].rank(); loop < node.rank(); ++loop) {
        position.push_back(f_.op("linalg.index {} : index", loop));
      }
      return f_.op("tensor.extract {}[{}] : {}", source.name, join(position, std::identity()), type_text(source.type));
    });
  }

  TensorValue operator()(const ir::Scatter& op, Value node) {
    const TensorValue base = materialize(node.input(0));
    const std::vector<Value> indices(node.inputs().begin() + 2, node.inputs().end());
    const TensorValue part = reshape(f_, materialize(node.input(1)), one_position_of(node.shape(), indices.size()));
    const std::string offsets = join(offsets_at(base, indices, op.wraps), std::identity());
    const std::string sizes = join(part.type.shape, [&](ir::Expr size) { return f_.number_or_size(size); });
    return {f_.op("tensor.insert_slice {} into {}[{}] [{}] {} : {} into {}", part.name, base.name, offsets, sizes,
                  bracketed(Extents(node.rank(), 1)), type_text(part.type), type_text(base.type)),
            node.type()};
  }

  TensorValue operator()(const ir::ArgSort& op, Value node) {
    TensorValue order = merge_sort(f_, materialize(node.input()), op.descending);
    if (order.type == node.type()) return order;
    return slice(order, std::vector<std::string>(node.rank(), "0"), node.shape(), Extents(node.rank(), 1));
  }

  TensorValue operator()(const ir::SearchSorted& op, Value node) {
    if (node.input().size(-1) == 0) return f_.filled({DType::kI64, 0}, node.shape());
    const TensorValue sorted = materialize(node.input(0));
    const std::string length = integer(node.input().size(-1));
    return map(node, {node.input(1)}, [&](Elements x) { return search(f_, op, sorted, length, x[0]); });
  }

  TensorValue operator()(const ir::Reduce& op, Value node) {
    Value source = node.input();
    const auto is_single = [&] { return sym::product(source.shape()) == 1; };
    while (!is_single() && (ir::is_view(source.op()) || source.is<ir::Gather>())) source = source.input();
    const auto* constant = source.as<ir::Constant>();
    if (op.kind >= ReduceKind::kMin || (constant == nullptr && !is_single())) {
      return reduce(f_, node, materialize(node.input()));
    }
    return reduce_repeated(f_, node, constant != nullptr ? f_.filled(constant->value, {}) : materialize(source));
  }

  TensorValue operator()(const ir::MatMul& op, Value node) {
    const bool is_batched = node.input(1).rank() > 2;
    const int kept = is_batched ? 2 : 1;
    const auto merged = [&](Value value) {
      return ir::joined({sym::product(ir::leading(value.shape(), kept))}, ir::trailing(value.shape(), kept));
    };
    const TensorValue a = reshape(f_, materialize(node.input(0)), merged(node.input(0)));
    const TensorValue b =
        is_batched ? reshape(f_, materialize(node.input(1)), merged(node.input(1))) : materialize(node.input(1));
    const TensorValue zeros = f_.filled({op.dtype, 0}, merged(node));
    const std::string matmul =
        f_.op("linalg.{} ins({}, {} : {}, {}) outs({}) -> {}", is_batched ? "batch_matmul" : "matmul", a.name, b.name,
              type_text(a.type), type_text(b.type), typed(zeros), type_text(zeros.type));
    return reshape(f_, {matmul, zeros.type}, node.shape());
  }

  TensorValue operator()(const ir::Convolution& /*op*/, Value node) {
    const TensorValue x = materialize(node.input(0));
    return convolve(f_, node, x, materialize(node.input(1)));
  }

  TensorValue operator()(const ir::BindSize& /*op*/, Value node) {
    TensorValue integer = materialize(node.input());
    f_.bind(node,
            f_.op("arith.index_cast {} : i64 to index", f_.op("tensor.extract {}[] : tensor<i64>", integer.name)));
    f_.guard();
    return integer;
  }

  TensorValue operator()(const ir::Loop& op, Value node) {
    // A value that is passed on unchanged is read from outside the loop.
    std::vector<Value> carried;
    std::vector<Value> next;
    const size_t count = node.inputs().size() / 2;
    for (size_t i = 0; i < count; ++i) {
      if (i > 0 && node.input(i) == node.input(count + i)) {
        tensors_[node.input(i)] = materialize(node.input(i).input());
        continue;
      }
      carried.push_back(node.input(i));
      next.push_back(node.input(count + i));
    }
    std::vector<TensorValue> initial;
    initial.reserve(carried.size());
    for (const Value value : carried) initial.push_back(materialize(value.input()));
    const ir::PerValue<TensorValue> outer = tensors_;
    const std::vector<TensorValue> last = f_.loop(initial, [&](std::vector<TensorValue> values) {
      for (size_t i = 0; i < carried.size(); ++i) tensors_[carried[i]] = values[i];
      emit_body(op.loop);
      std::ranges::transform(next, values.begin(), [this](Value value) { return materialize(value); });
      if (next[0].is<ir::Constant>()) return values;
      // IREE drops a condition that the body does not read from the body's arguments, but not from the loop's, and
      // fails.
      values[0] = generate(next[0], {{tensors_[carried[0]], {}}, {values[0], {}}},
                           [&](Elements x) { return scalar_binary(f_, BinaryKind::kAnd, x[0], x[1], DType::kBool); });
      return values;
    });
    tensors_ = outer;
    for (size_t i = 0; i < carried.size(); ++i) tensors_[carried[i]] = last[i];
    return last.front();
  }

  TensorValue operator()(const ir::Final& op, Value node) { return materialize(node.input().input(op.index)); }

 private:
  void emit_body(int loop) {
    for (const Value node : loops_.body(loop)) {
      if (!ir::is_view(node.op()) && !node.inputs().empty()) materialize(node);
    }
  }

  static std::string typed(const TensorValue& tensor) { return tensor.name + " : " + type_text(tensor.type); }

  TensorValue materialize(Value value) {
    if (tensors_[value].name.empty()) {
      const ir::Origin outer = std::exchange(f_.origin, value.origin());
      const bool is_empty = std::ranges::count(value.shape(), 0) != 0;
      tensors_[value] = is_empty ? f_.empty(value.type())
                                 : std::visit([&](const auto& op) { return (*this)(op, value); }, value.op());
      f_.origin = outer;
    }
    return tensors_[value];
  }

  TensorValue slice(const TensorValue& x, const std::vector<std::string>& offsets, const ir::Shape& shape,
                    const Extents& steps) {
    const ir::Type type{x.type.dtype, shape};
    const std::string sizes = join(shape, [&](ir::Expr size) { return f_.number_or_size(size); });
    return {f_.op("tensor.extract_slice {}[{}] [{}] {} : {} to {}", x.name, join(offsets, std::identity()), sizes,
                  bracketed(steps), type_text(x.type), type_text(type)),
            type};
  }

  std::string integer(ir::Expr size) { return f_.op("arith.index_cast {} : index to i64", f_(size)); }

  static ir::Shape one_position_of(ir::Shape shape, size_t indexed) {
    std::fill_n(shape.begin(), indexed, 1);
    return shape;
  }

  /// Where the slice of `x` starts that indices of one element each select.
  std::vector<std::string> offsets_at(const TensorValue& x, const std::vector<Value>& indices, bool wraps) {
    std::vector<std::string> offsets(x.type.shape.size(), "0");
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      const std::string index =
          f_.op("tensor.extract {}[] : tensor<i64>", reshape(f_, materialize(indices[axis]), {}).name);
      offsets[axis] = clamped_position(index, integer(x.type.shape[axis]), wraps);
    }
    return offsets;
  }

  /// The indices have been checked, but IREE also loads through the unused lanes of a vector, so they are clamped.
  std::string clamped_position(std::string index, const std::string& size, bool wraps) {
    using enum BinaryKind;
    const auto apply = [&](BinaryKind kind, const std::string& a, const std::string& b) {
      return scalar_binary(f_, kind, a, b, DType::kI64);
    };
    const std::string zero = scalar_constant(f_, {DType::kI64, 0});
    if (wraps) {
      const std::string is_negative = apply(kLess, index, zero);
      index = f_.op("arith.select {}, {}, {} : i64", is_negative, apply(kAdd, index, size), index);
    }
    const std::string last = apply(kSub, size, scalar_constant(f_, {DType::kI64, 1}));
    return f_.op("arith.index_cast {} : i64 to index", apply(kMax, apply(kMin, index, last), zero));
  }

  /// Folds broadcasts and axes of size 1 into the indexing map. The value's axes are the first loops.
  Access access(Value value) {
    std::vector<int> loops = ir::all_axes(value.rank());
    while (value.is<ir::Broadcast>() || (value.is<ir::Reshape>() && writers::only_moves_unit_axes(value))) {
      const Value inner = value.input();
      std::vector<int> inner_loops;
      for (int axis = 0, outer = 0; axis < inner.rank(); ++axis) {
        if (value.is<ir::Broadcast>()) outer = axis;
        while (inner.size(axis) != 1 && value.size(outer) == 1) ++outer;
        inner_loops.push_back(inner.size(axis) == 1 ? -1 : loops[outer++]);
      }
      loops = inner_loops;
      value = inner;
    }
    return {materialize(value), loops};
  }

  TensorValue generate(Value node, const std::vector<Access>& operands, const Function::Body& body) {
    return f_.generic(node.rank(), operands, {f_.empty(node.type()), ir::all_axes(node.rank())}, body);
  }

  /// Emits an elementwise `linalg.generic`. `body` gets an element of each operand, and constants are inlined.
  TensorValue map(Value node, const std::vector<Value>& operands, const Function::Body& body) {
    std::vector<Access> accesses;
    for (const Value operand : operands) {
      if (!operand.is<ir::Constant>()) accesses.push_back(access(operand));
    }
    return generate(node, accesses, [&](Elements loaded) {
      std::vector<std::string> elements;
      elements.reserve(operands.size());
      size_t next = 0;
      for (const Value operand : operands) {
        elements.push_back(operand.is<ir::Constant>() ? scalar_constant(f_, operand.as<ir::Constant>()->value)
                                                      : loaded[next++]);
      }
      return body(elements);
    });
  }

  const writers::Program& program_;
  const ir::Graph& source_;
  Module& module_;
  Function f_;
  ir::Loops loops_;
  ir::PerValue<TensorValue> tensors_;
};

}  // namespace

std::string emit_function(const writers::Program& program, Module& module) { return Emitter(program, module).run(); }

}  // namespace lowbeam::mlir::linalg
