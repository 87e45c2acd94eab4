#include "writers/mlir/stablehlo/emitter.h"

#include <cmath>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "ir/loops.h"
#include "ir/shapes.h"
#include "writers/mlir/stablehlo/function.h"
#include "writers/mlir/syntax.h"

namespace lowbeam::mlir::stablehlo {
namespace {

using ir::Value;

/// Without this, accelerators round the operands of a float32 product to fewer bits.
constexpr std::string_view kFullPrecision =
    "precision_config = [#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]";

std::string padding_of(const ir::Sliding& window) {
  const ir::Axes axes = ir::all_axes(static_cast<int>(window.before.size()));
  const auto pair = [&](int axis) { return fmt::format("[{}, {}]", window.before[axis], window.after[axis]); };
  return fmt::format("padding = dense<[{}]> : tensor<{}x2xi64>", join(axes, pair), axes.size());
}

/// Has one call operator for each kind of node.
class Emitter {
 public:
  Emitter(const writers::Program& program, Module& module)
      : program_(program), source_(program.graph()), module_(module), f_(program), loops_(source_), values_(source_) {}

  std::string run() && {
    for (size_t i = 0; i < source_.inputs.size(); ++i) values_[source_.inputs[i]] = f_.inputs()[i];
    f_.check_inputs();
    emit_body(ir::Loops::kOutside);
    return f_.finish(values_.of(source_.outputs));
  }

  template <class T>
  Ssa operator()(const T& /*op*/, Value /*node*/, const Ssas& /*in*/) {
    bug("{} was not lowered", T::kName);
  }

  Ssa operator()(const ir::Weight& /*op*/, Value node, const Ssas& /*in*/) {
    const Tensor stored = as_stored(program_.weight(node));
    if (stored.count() == 0) return f_.filled({node.dtype(), 0}, node.shape());
    const Ssa data = f_.literal(module_.add_weight(program_.weight_name(node), stored), ir::type_of(stored));
    return is_float8(node.dtype()) ? f_.op("bitcast_convert", {data}, node.type()) : f_.convert(data, node.dtype());
  }

  Ssa operator()(const ir::Constant& op, Value /*node*/, const Ssas& /*in*/) { return f_.filled(op.value, op.shape); }
  Ssa operator()(const ir::SizeValue& op, Value /*node*/, const Ssas& /*in*/) { return f_(op.size); }
  Ssa operator()(const ir::Iota& op, Value /*node*/, const Ssas& /*in*/) { return f_.iota({op.length}, 0); }

  Ssa operator()(const ir::Unary& op, Value node, const Ssas& in) {
    using enum UnaryKind;
    const auto call = [&](std::string_view name) { return f_.op(name, in, node.type()); };
    switch (op.kind) {
      case kAbs: return is_unsigned(node.dtype()) ? in[0] : call("abs");
      case kNeg: return call("negate");
      case kRound: return call("round_nearest_even");
      case kExp: return call("exponential");
      case kExpm1: return call("exponential_minus_one");
      case kLog1p: return call("log_plus_one");
      case kSin: return call("sine");
      case kCos: return call("cosine");
      case kSigmoid: return call("logistic");
      case kAtan: return f_.op("atan2", {in[0], f_.filled({node.dtype(), 1}, node.shape())}, node.type());
      default: return call(name_of(op.kind));
    }
  }

  Ssa operator()(const ir::Binary& op, Value node, const Ssas& in) {
    const bool is_number = !std::isnan(node.input(1).number().value_or(NAN));
    return is_number ? f_.binary(op.kind, in[0], in[1]) : keeping_nan(op.kind, in[0], in[1]);
  }

  Ssa operator()(const ir::Cast& op, Value /*node*/, const Ssas& in) { return cast(in[0], op.dtype); }
  Ssa operator()(const ir::Bitcast& /*op*/, Value node, const Ssas& in) {
    return f_.op("bitcast_convert", in, node.type());
  }
  Ssa operator()(const ir::Select& /*op*/, Value node, const Ssas& in) { return f_.op("select", in, node.type()); }

  Ssa operator()(const ir::Reshape& op, Value /*node*/, const Ssas& in) { return f_.reshape(in[0], op.shape); }
  Ssa operator()(const ir::Broadcast& op, Value /*node*/, const Ssas& in) { return f_.broadcast(in[0], op.shape); }
  Ssa operator()(const ir::Slice& op, Value /*node*/, const Ssas& in) { return f_.slice(in[0], op); }
  Ssa operator()(const ir::Concat& op, Value node, const Ssas& in) { return f_.concatenate(in, op.axis, node.type()); }

  Ssa operator()(const ir::Permute& op, Value node, const Ssas& in) {
    return f_.op("transpose", in, node.type(), "permutation = " + integer_array(op.order));
  }

  Ssa operator()(const ir::Gather& /*op*/, Value node, const Ssas& in) {
    const ir::Axes indexed = ir::all_axes(static_cast<int>(in.size()) - 1);
    const int rank = node.input(1).rank();
    const std::string numbers = fmt::format(
        "dimension_numbers = #stablehlo.gather<offset_dims = {0}, collapsed_slice_dims = {1}, start_index_map = {1}, "
        "index_vector_dim = {2}>",
        bracketed(ir::axes_between(rank, node.rank())), bracketed(indexed), rank);
    ir::Shape window = in[0].shape();
    for (const int axis : indexed) window[axis] = sym::min(window[axis], 1);
    const Ssa positions = coordinates(std::span(in).subspan(1));
    if (!ir::is_static(window))
      return f_.op("dynamic_gather", {in[0], positions, f_.sizes(window)}, node.type(), numbers);
    return f_.op("gather", {in[0], positions}, node.type(),
                 numbers + ", slice_sizes = " + integer_array(ir::static_sizes(window)));
  }

  Ssa operator()(const ir::Scatter& op, Value node, const Ssas& in) {
    const int rank = node.input(2).rank();
    const std::string numbers = fmt::format(
        "scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = {0}, inserted_window_dims = {1}, "
        "scatter_dims_to_operand_dims = {1}, index_vector_dim = {2}>",
        bracketed(ir::axes_between(rank, node.input(1).rank())),
        bracketed(ir::all_axes(static_cast<int>(in.size()) - 2)), rank);
    const Ssa positions = coordinates(std::span(in).subspan(2));
    const std::string update = combiner(op.combines ? std::optional(op.kind) : std::nullopt, node.dtype());
    return f_.compound("scatter", {in[0], positions, in[1]}, {node.type()}, numbers, {update})[0];
  }

  Ssa operator()(const ir::ArgSort& op, Value node, const Ssas& in) {
    using enum BinaryKind;
    const int last = node.rank() - 1;
    const ir::Type key{in[0].dtype(), {}};
    const ir::Type position{DType::kI64, {}};
    const std::string comparator = f_.region({key, key, position, position}, [&](const Ssas& pair) -> Ssas {
      const Ssa& a = pair[op.descending ? 1 : 0];
      const Ssa& b = pair[op.descending ? 0 : 1];
      const Ssa is_less = f_.binary(kLess, a, b);
      if (!is_float(key.dtype)) return {is_less};
      const Ssa is_number = f_.binary(kEqual, a, a);
      return {f_.binary(kOr, is_less, f_.binary(kAnd, is_number, f_.binary(kNotEqual, b, b)))};
    });
    const Ssas operands = {in[0], f_.iota(in[0].shape(), last)};
    const Ssa order = f_.compound("sort", operands, types_of(operands),
                                  fmt::format("dimension = {}, is_stable = true", last), {comparator})[1];
    return order.type == node.type() ? order : f_.slice(order, {last, 0, op.count});
  }

  Ssa operator()(const ir::Reduce& op, Value node, const Ssas& in) {
    const Ssas reduced = f_.compound("reduce", {in[0], f_.scalar(identity_element(op.kind, node.dtype()))},
                                     {{node.dtype(), ir::without_axes(node.shape(), op.axes)}},
                                     "dimensions = " + integer_array(op.axes), {combiner(op.kind, node.dtype())});
    return f_.reshape(reduced[0], node.shape());
  }

  Ssa operator()(const ir::Pool& op, Value node, const Ssas& in) {
    const std::string window =
        fmt::format("window_dimensions = {}, window_strides = {}, window_dilations = {}, {}", integer_array(op.size),
                    integer_array(op.window.stride), integer_array(op.window.dilation), padding_of(op.window));
    return f_.compound("reduce_window", {in[0], f_.scalar(identity_element(op.kind, node.dtype()))}, {node.type()},
                       window, {combiner(op.kind, node.dtype())})[0];
  }

  Ssa operator()(const ir::MatMul& /*op*/, Value node, const Ssas& in) {
    const int batch = node.input(1).rank() - 2;
    return f_.op(
        "dot_general", in, node.type(),
        fmt::format("dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = {0}, rhs_batching_dimensions = "
                    "{0}, lhs_contracting_dimensions = [{1}], rhs_contracting_dimensions = [{2}]>, {3}",
                    bracketed(ir::all_axes(batch)), node.input().rank() - 1, batch, kFullPrecision));
  }

  Ssa operator()(const ir::Convolution& op, Value node, const Ssas& in) {
    const std::string spatial = bracketed(ir::all_axes(node.rank() - 2)).substr(1);
    return f_.op(
        "convolution", in, node.type(),
        fmt::format("dimension_numbers = #stablehlo.conv<[b, f, {0}x[o, i, {0}->[b, f, {0}>, window_strides = {1}, "
                    "rhs_dilation = {2}, {3}, feature_group_count = {4}, batch_group_count = 1, {5}",
                    spatial, integer_array(op.window.stride), integer_array(op.window.dilation), padding_of(op.window),
                    op.groups, kFullPrecision));
  }

  Ssa operator()(const ir::Loop& op, Value node, const Ssas& /*in*/) {
    const std::vector<Value> carried = ir::carried_by(node);
    Ssas initial;
    for (const Value value : carried) initial.push_back(values_[value.input()]);
    const std::vector<ir::Type> types = types_of(initial);
    const auto assign = [&](const Ssas& values) {
      for (size_t i = 0; i < carried.size(); ++i) values_[carried[i]] = values[i];
    };
    const std::string test = f_.region(types, [](const Ssas& now) { return Ssas{now[0]}; });
    const std::string body = f_.region(types, [&](const Ssas& now) {
      assign(now);
      f_.in_scope([&] { emit_body(op.loop); });
      return values_.of(ir::next_of(node));
    });
    assign(f_.compound("while", initial, types, "", {test, body}));
    return values_[carried[0]];
  }

  Ssa operator()(const ir::Final& op, Value node, const Ssas& /*in*/) { return values_[node.input().input(op.index)]; }

 private:
  void emit_body(int loop) {
    for (const Value node : loops_.body(loop)) {
      if (node.is<ir::Input>()) continue;
      const ir::Origin outer = std::exchange(f_.origin, node.origin());
      values_[node] =
          std::visit([&](const auto& op) { return (*this)(op, node, values_.of(node.inputs())); }, node.op());
      f_.origin = outer;
    }
  }

  /// XLA saturates a float that an integer dtype cannot hold, where PyTorch wraps it. It may also skip a conversion
  /// that rounds, unless a barrier follows.
  Ssa cast(const Ssa& x, DType dtype) {
    if (is_float8(dtype))
      return f_.op("optimization_barrier", {f_.convert(f_.convert(x, DType::kF32), dtype)}, {dtype, x.shape()});
    if (!is_float(x.dtype()) || !is_integer(dtype) || dtype == DType::kI32) return f_.convert(x, dtype);
    Ssa wrapped = f_.convert(f_.convert(x, size_of(dtype) < 4 ? DType::kI32 : DType::kI64), dtype);
    if (dtype != DType::kU64) return wrapped;
    const Ssa is_negative = f_.binary(BinaryKind::kLess, x, f_.filled({x.dtype(), 0}, x.shape()));
    return f_.op("select", {is_negative, wrapped, f_.convert(x, dtype)}, wrapped.type);
  }

  /// Stacks indices along a new last axis. One index needs none.
  Ssa coordinates(std::span<const Ssa> indices) {
    if (indices.size() == 1) return indices[0];
    const ir::Shape& shape = indices[0].shape();
    Ssas columns;
    for (const Ssa& index : indices) columns.push_back(f_.reshape(index, ir::joined(shape, {1})));
    return f_.concatenate(columns, static_cast<int>(shape.size()),
                          {DType::kI64, ir::joined(shape, {std::ssize(indices)})});
  }

  /// By default, XLA's minimum and maximum on a CPU lose a NaN that is their second operand.
  Ssa keeping_nan(BinaryKind kind, const Ssa& a, const Ssa& b) {
    Ssa result = f_.binary(kind, a, b);
    if (!is_float(a.dtype()) || (kind != BinaryKind::kMin && kind != BinaryKind::kMax)) return result;
    return f_.op("select", {f_.binary(BinaryKind::kEqual, b, b), result, b}, result.type);
  }

  /// The region that combines two elements, or that keeps the second.
  std::string combiner(std::optional<ReduceKind> kind, DType dtype) {
    return f_.region({{dtype, {}}, {dtype, {}}}, [&](const Ssas& pair) {
      return Ssas{kind ? keeping_nan(step_of(*kind), pair[0], pair[1]) : pair[1]};
    });
  }

  const writers::Program& program_;
  const ir::Graph& source_;
  Module& module_;
  Function f_;
  ir::Loops loops_;
  ir::PerValue<Ssa> values_;
};

}  // namespace

std::string emit_function(const writers::Program& program, Module& module) { return Emitter(program, module).run(); }

}  // namespace lowbeam::mlir::stablehlo
