#include "writers/onnx/emitter.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/nibbles.h"
#include "ir/loops.h"
#include "ir/quantization.h"
#include "passes/match.h"
#include "writers/onnx/arithmetic.h"
#include "writers/onnx/layers.h"
#include "writers/onnx/qonnx.h"
#include "writers/onnx/quantization.h"
#include "writers/onnx/reductions.h"
#include "writers/onnx/vision.h"

namespace lowbeam::onnx {
namespace {

using ir::Value;
using Attributes = std::vector<Attribute>;

std::vector<int64_t> unit_axes(const ir::Shape& shape) {
  std::vector<int64_t> axes;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1) axes.push_back(axis);
  }
  return axes;
}

/// Has one call operator for each kind of node. Views, constants and weights are emitted only when something needs them
/// materialized, since ONNX's elementwise operators broadcast implicitly.
class Emitter : private Arithmetic {
 public:
  Emitter(const writers::Program& program, Runtime runtime, Graph& graph, Sizes& sizes)
      : Arithmetic(graph, sizes, runtime),
        program_(program),
        source_(program.graph()),
        graph_(graph),
        sizes_(sizes),
        reductions_(program.bounds(), runtime, graph, sizes, *this),
        loops_(source_),
        ids_(source_) {}

  void run(const std::vector<std::string>& output_names) && {
    for (size_t i = 0; i < source_.inputs.size(); ++i) {
      ids_[source_.inputs[i]] = graph_.inputs[i];
      graph_[graph_.inputs[i]].type = source_.inputs[i].type();
    }
    sizes_.check_inputs();
    emit_body(ir::Loops::kOutside);
    for (size_t i = 0; i < output_names.size(); ++i) {
      const Value output = source_.outputs[i];
      const Id result = i == 0 ? sizes_.after_checks(materialize(output), output.shape()) : materialize(output);
      graph_.add_output(result, output_names[i], output.type());
    }
  }

  Id operator()(const ir::Input& /*op*/, Value /*node*/) { bug("an input was not declared"); }
  Id operator()(const ir::Weight& /*op*/, Value node) { return weight(node, node.shape()); }
  Id operator()(const ir::Constant& op, Value /*node*/) {
    return expanded(scalar(op.value), op.value.dtype(), op.shape);
  }
  Id operator()(const ir::SizeValue& op, Value /*node*/) { return sizes_.scalar(op.size); }
  Id operator()(const ir::Iota& op, Value /*node*/) {
    return graph_.node("Range", {sizes_.scalar(0), sizes_.scalar(op.length), sizes_.scalar(1)});
  }

  Id operator()(const ir::Unary& op, Value node) {
    const Id x = materialize(node.input());
    if (op.kind != UnaryKind::kNot) return compute(operator_for(op.kind), {x}, node.dtype());
    return graph_.node(node.dtype() == DType::kBool ? "Not" : "BitwiseNot", {x});
  }

  Id operator()(const ir::Binary& op, Value node) {
    using enum BinaryKind;
    const DType dtype = node.input().dtype();
    if (op.kind == kMax && is_float(dtype) && node.input(1).number() == 0) {
      return compute("Relu", {materialize(node.input())}, dtype);
    }
    // ONNX Runtime would fold a scalar factor into a neighbouring matmul, as a float32.
    const bool hides_scalar = dtype == DType::kF64 && (op.kind == kMul || op.kind == kDiv);
    const std::vector<Id> in = hides_scalar ? materialize(node.inputs()) : broadcast_operands(node);
    if (is_comparison(op.kind)) return graph_.node(operator_for(op.kind), cast_all(in, dtype, supported_type(dtype)));
    if (dtype == DType::kBool) {
      return graph_.node(operator_for(op.kind == kMin ? kAnd : op.kind == kMax ? kOr : op.kind), in);
    }
    if (op.kind == kAnd || op.kind == kOr || op.kind == kXor) return graph_.node("Bitwise" + operator_for(op.kind), in);
    const auto is_small = [&](Value input) { return program_.bounds().fits(input, DType::kI32); };
    if ((op.kind == kMin || op.kind == kMax) && dtype == DType::kI64 && !std::ranges::all_of(node.inputs(), is_small)) {
      return graph_.int64_extremum(op.kind, in[0], in[1]);
    }
    if (op.kind == kDiv && is_integer(dtype)) {
      const std::vector<Id> wide = cast_all(in, dtype, supported_type(dtype));
      return cast(graph_.integer_quotient(wide[0], wide[1]), supported_type(dtype), dtype);
    }
    return compute(operator_for(op.kind), in, dtype, op.kind == kRem ? Attributes{{"fmod", 1}} : Attributes{});
  }

  Id operator()(const ir::Cast& op, Value node) {
    return cast(materialize(node.input()), node.input().dtype(), op.dtype);
  }

  Id operator()(const ir::Bitcast& op, Value node) {
    return graph_.node("BitCast", {materialize(node.input())}, {{"to", element_type(op.dtype)}});
  }

  Id operator()(const ir::Select& /*op*/, Value node) {
    const std::vector<Id> in = broadcast_operands(node);
    const DType wide = supported_type(node.dtype());
    return cast(graph_.node("Where", {in[0], cast(in[1], node.dtype(), wide), cast(in[2], node.dtype(), wide)}), wide,
                node.dtype());
  }

  Id operator()(const ir::Reshape& op, Value node) {
    Id x = materialize(node.input());
    if (!writers::only_moves_unit_axes(node)) {
      return graph_.node("Reshape", {x, sizes_.shape(op.shape)}, {{"allowzero", 1}});
    }
    if (const auto axes = unit_axes(node.input().shape()); !axes.empty()) {
      x = graph_.node("Squeeze", {x, graph_.integers(axes)});
    }
    const std::vector<int64_t> axes = unit_axes(op.shape);
    return axes.empty() ? x : graph_.node("Unsqueeze", {x, graph_.integers(axes)});
  }

  Id operator()(const ir::Permute& op, Value node) {
    return graph_.node("Transpose", {materialize(node.input())},
                       {{"perm", std::vector<int64_t>(op.order.begin(), op.order.end())}});
  }

  Id operator()(const ir::Broadcast& op, Value node) {
    return expanded(materialize(node.input()), node.dtype(), op.shape);
  }

  Id operator()(const ir::Slice& op, Value node) {
    return graph_.node("Slice", {materialize(node.input()), sizes_(op.start), sizes_(op.start + op.length * op.step),
                                 graph_.integers({op.axis}), graph_.integers({op.step})});
  }

  Id operator()(const ir::Concat& op, Value node) {
    return graph_.node("Concat", materialize(node.inputs()), {{"axis", op.axis}});
  }

  Id operator()(const ir::Gather& /*op*/, Value node) {
    const std::vector<Id> in = materialize(node.inputs());
    if (in.size() == 2) return graph_.node("Gather", in);
    std::vector<Id> coordinates;
    for (const Id index : std::span(in).subspan(1)) {
      coordinates.push_back(graph_.node("Unsqueeze", {index, graph_.integers({-1})}));
    }
    return graph_.node("GatherND", {in[0], graph_.node("Concat", coordinates, {{"axis", -1}})});
  }

  // ONNX Runtime's ScatterND lets updates to one element race, while ScatterElements applies them in order.
  Id operator()(const ir::Scatter& op, Value node) {
    constexpr std::array kReductions = {"add", "mul", "min", "max"};
    const DType wide = op.combines ? supported_type(compute_type(node.dtype())) : supported_type(node.dtype());
    const Id column = graph_.node("Unsqueeze", {materialize(node.input(2)), graph_.integers({1})});
    std::vector<Id> in = cast_all(materialize({node.input(0), node.input(1)}), node.dtype(), wide);
    in.insert(in.begin() + 1, expanded(column, DType::kI64, node.input(1).shape()));
    const std::string reduction = op.combines ? kReductions.at(static_cast<size_t>(op.kind)) : "none";
    return cast(graph_.node("ScatterElements", in, {{"reduction", reduction}}), wide, node.dtype());
  }

  Id operator()(const ir::Scan& /*sum*/, Value node) {
    return reductions_.cumulative_sum(node, materialize(node.input()));
  }

  Id operator()(const ir::ArgSort& op, Value node) {
    const DType dtype = node.input().dtype();
    const Id keys = cast(materialize(node.input()), dtype, supported_type(compute_type(dtype)));
    return graph_.node_with(2, "TopK", {keys, sizes_(op.count)}, {{"largest", op.descending ? 1 : 0}}).back();
  }

  Id operator()(const ir::BindSize& /*op*/, Value node) {
    sizes_.bind(node, graph_.node("Unsqueeze", {materialize(node.input()), graph_.integers({0})}));
    return materialize(node.input());
  }

  Id operator()(const ir::Carried& /*op*/, Value /*node*/) { bug("a carried value is read outside its loop"); }

  Id operator()(const ir::Final& op, Value node) { return materialize(node.input().input(op.index)); }

  Id operator()(const ir::Loop& op, Value node) {
    const std::vector<Value> carried = ir::carried_by(node);
    std::vector<Id> initial;
    std::vector<ir::Type> types;
    for (const Value value : carried) {
      initial.push_back(materialize(value.input()));
      types.push_back(value.type());
    }
    const bool carries_token = binds_sizes(op.loop);
    if (carries_token) {
      initial.push_back(sizes_.token());
      types.push_back({DType::kI64, {1}});
    }
    const Id stopped = scalar({DType::kBool, false});
    if (initial.size() == 1) return *(ids_[carried[0]] = stopped);

    const ir::PerValue<std::optional<Id>> outer = ids_;
    const std::vector<Id> last = graph_.loop(initial, types, [&](const std::vector<Id>& current) {
      for (size_t i = 0; i < carried.size(); ++i) ids_[carried[i]] = current[i];
      if (carries_token) sizes_.set_token(current.back());
      std::vector<Id> next;
      sizes_.in_scope([&] {
        emit_body(op.loop);
        next = materialize(ir::next_of(node));
      });
      if (carries_token) next.push_back(sizes_.token());
      return next;
    });
    ids_ = outer;
    if (carries_token) sizes_.set_token(last.back());
    for (size_t i = 0; i < carried.size(); ++i) ids_[carried[i]] = i == 0 ? stopped : last[i - 1];
    return stopped;
  }

  Id operator()(const ir::Reduce& /*op*/, Value node) { return reductions_.reduce(node, materialize(node.input())); }

  Id operator()(const ir::MatMul& op, Value node) {
    return compute("MatMul", cast_all(materialize(node.inputs()), node.input().dtype(), op.dtype), op.dtype);
  }

  Id operator()(const ir::Linear& /*op*/, Value node) {
    const DType wide = supported_type(node.dtype());
    const std::vector<Id> in = cast_all(materialize(node.inputs()), node.dtype(), wide);
    return cast(
        node.rank() == 2 ? graph_.node("Gemm", in) : graph_.node("Add", {graph_.node("MatMul", {in[0], in[1]}), in[2]}),
        wide, node.dtype());
  }

  Id operator()(const ir::Gelu& op, Value node) {
    return compute("Gelu", materialize(node.inputs()), node.dtype(),
                   {{"approximate", op.tanh_approximation ? "tanh" : "none"}});
  }

  Id operator()(const ir::Softmax& /*op*/, Value node) {
    return compute("Softmax", materialize(node.inputs()), node.dtype());
  }

  Id operator()(const ir::Norm& op, Value node) {
    std::vector<Id> in = materialize(node.inputs());
    if (in.size() == 1)
      in.push_back(filled({node.dtype(), 1}, node.size(-1)));  // ONNX demands a scale, of the input's dtype
    return compute(op.centered ? "LayerNormalization" : "RMSNormalization", in, node.dtype(),
                   {{"epsilon", static_cast<float>(op.epsilon)}});
  }

  Id operator()(const ir::Attention& op, Value node) {
    std::vector<Id> in = materialize({node.input(0), node.input(1), node.input(2)});
    if (node.inputs().size() > 3) {  // ONNX broadcasts the mask over batches and heads only
      const Value mask = passes::unbroadcast(node.input(3));
      const ir::Shape shape = ir::joined(ir::leading(mask.shape(), 2), ir::trailing(node.input(3).shape(), 2));
      in.push_back(shape == mask.shape() ? materialize(mask) : expanded(materialize(mask), mask.dtype(), shape));
    }
    return compute("Attention", in, node.dtype(),
                   {{"scale", static_cast<float>(op.scale)}, {"is_causal", op.causal ? 1 : 0}});
  }

  Id operator()(const ir::Convolution& op, Value node) {
    Attributes attributes = sliding_attributes(op.window, 0);
    attributes.push_back({"group", op.groups});
    return compute("Conv", materialize(node.inputs()), node.dtype(), attributes);
  }

  Id operator()(const ir::Pool& op, Value node) {
    Attributes attributes = sliding_attributes(op.window, 2);
    const std::vector<int64_t> size(op.size.begin() + 2, op.size.end());
    attributes.push_back({"kernel_shape", size});
    if (op.kind == ReduceKind::kMax) return compute("MaxPool", materialize(node.inputs()), node.dtype(), attributes);
    attributes.push_back({"count_include_pad", 1});
    return graph_.node("Mul", {graph_.node("AveragePool", materialize(node.inputs()), attributes),
                               scalar({node.dtype(), element_count(size)})});
  }

  Id operator()(const ir::Quantize& op, Value node) {
    const Id integers = quantization_node("QuantizeLinear", materialize(node.input()), node, /*in_nibbles=*/false);
    if (op.max - op.min == 255) return integers;
    return graph_.node("Clip", {integers, scalar({op.dtype, op.min}), scalar({op.dtype, op.max})});
  }

  // Runtimes have kernels for 4-bit weights only with blockwise scales.
  Id operator()(const ir::Dequantize& /*op*/, Value node) {
    const Value zero = node.input(2);
    const bool is_known = zero.is<ir::Constant>() || zero.is<ir::Weight>();
    const bool in_nibbles = ScaleLayout::of(node).value().block_size != 0 && ir::reads_nibbles(node) &&
                            node.input().is<ir::Weight>() && is_known && fits_nibbles(elements_of(zero));
    const Id integers = in_nibbles ? graph_.nibbles(program_.weight_name(node.input()), program_.weight(node.input()))
                                   : materialize(node.input());
    return quantization_node("DequantizeLinear", integers, node, in_nibbles);
  }

  template <ir::OneOf<ir::Nms, ir::RoiAlign, ir::RoiPool, ir::DeformConv> T>
  Id operator()(const T& op, Value node) {
    return Vision(graph_, sizes_, *this)(op, node, materialize(node.inputs()));
  }

  template <ir::OneOf<ir::Resize, ir::GridSample, ir::ConvTranspose, ir::GroupNorm, ir::Recurrent, ir::Dft> T>
  Id operator()(const T& op, Value node) {
    return Layers(graph_, sizes_, *this)(op, node, materialize(node.inputs()));
  }

  Id operator()(const ir::GroupedMatMul& /*op*/, Value node) {
    const Value stack = node.input(1);
    const auto matrix = [&](int64_t group) {
      if (!stack.is<ir::Weight>()) return graph_.node("Gather", {materialize(stack), sizes_.scalar(group)});
      const Tensor own = program_.weight(stack).sliced(0, group, 1);
      return graph_.initializer(program_.weight_name(stack),
                                own.view({own.shape()[1], own.shape()[2]}, {own.strides()[1], own.strides()[2]}));
    };
    const std::vector<Id> in = materialize({node.input(0), node.input(2)});
    return Layers(graph_, sizes_, *this).multiply_groups(node, in[0], in[1], matrix);
  }

  Id operator()(const ir::FakeQuantize& op, Value node) {
    const auto parameter = [&](Value value) {
      const bool is_known = value.is<ir::Constant>() || value.is<ir::Weight>();
      return is_known && ir::is_single(value) ? scalar(elements_of(value).at(0)) : materialize(value);
    };
    const Id x = materialize(node.input());
    return add_quant_node(graph_, op, x, parameter(node.input(1)), [&] { return parameter(node.input(2)); });
  }

  template <ir::OneOf<ir::SearchSorted, ir::Bilinear, ir::Factorize, ir::SolveTriangular, ir::RotateHalf,
                      ir::PatchMatMul, ir::RoundRows, ir::CausalAttention, ir::WriteCache, ir::PagedAttention>
                T>
  Id operator()(const T& /*op*/, Value /*node*/) {
    bug("{} was not expanded", T::kName);
  }

 private:
  /// Only a loop that binds sizes has checks inside it.
  bool binds_sizes(int loop) const {
    return std::ranges::any_of(loops_.body(loop), [this](Value node) {
      return node.is<ir::BindSize>() || (node.is<ir::Loop>() && binds_sizes(node.as<ir::Loop>()->loop));
    });
  }

  void emit_body(int loop) {
    for (const Value node : loops_.body(loop)) {
      if (!ir::is_view(node.op()) && !node.inputs().empty()) materialize(node);
    }
  }

  Id materialize(Value value) {
    if (const std::optional<Id> known = ids_[value]) return *known;
    const ir::Origin outer = std::exchange(graph_.origin, value.origin());
    // ONNX Runtime's optimizer misreads a size of 0 in a reshape, so empty tensors become constants.
    const bool is_empty = ir::is_static(value.shape()) && sym::product(value.shape()) == 0;
    const Id id = is_empty ? graph_.constant(Tensor::uninitialized(value.dtype(), ir::static_sizes(value.shape())))
                           : std::visit([&](const auto& op) { return (*this)(op, value); }, value.op());
    graph_.origin = outer;
    graph_[id].type = value.type();
    ids_[value] = id;
    return id;
  }

  std::vector<Id> materialize(const std::vector<Value>& values) {
    std::vector<Id> ids;
    ids.reserve(values.size());
    for (const Value value : values) ids.push_back(materialize(value));
    return ids;
  }

  /// Emits the operands as small as broadcasting allows: constants as scalars and biases as vectors. Runtimes' fusion
  /// patterns also expect these forms.
  std::vector<Id> broadcast_operands(Value node) {
    const auto has_full_shape = [](Value input) { return !input.is<ir::Constant>() && !input.is<ir::Broadcast>(); };
    const bool has_shape = std::ranges::any_of(node.inputs(), has_full_shape);
    std::vector<Id> ids;
    for (const Value input : node.inputs()) {
      const Value small = passes::unbroadcast(input);
      if (has_full_shape(input)) {
        ids.push_back(materialize(input));
      } else if (input.is<ir::Constant>()) {
        ids.push_back(scalar(input.as<ir::Constant>()->value));
      } else if (small.is<ir::Weight>() && has_shape) {
        const auto first = std::ranges::find_if(small.shape(), [](ir::Expr size) { return size != 1; });
        ids.push_back(weight(small, {first, small.shape().end()}));
      } else {
        ids.push_back(materialize(small));  // `simplify` leaves no axis that all operands broadcast along
      }
    }
    if (std::ranges::all_of(node.inputs(), &Value::is<ir::Constant>)) ids[0] = materialize(node.input());
    return ids;
  }

  Id weight(Value node, const ir::Shape& shape) {
    const auto [entry, is_new] = weights_.emplace(std::pair(node.id(), shape.size()), Id{});
    if (is_new) {
      const Tensor& data = program_.weight(node);
      const Extents strides(data.strides().end() - std::ssize(shape), data.strides().end());
      entry->second = graph_.initializer(program_.weight_name(node), data.view(ir::static_sizes(shape), strides));
    }
    return entry->second;
  }

  /// `node` is a constant or a weight.
  Tensor elements_of(Value node) const {
    if (node.is<ir::Weight>()) return program_.weight(node);
    return Tensor::filled(node.as<ir::Constant>()->value, ir::static_sizes(node.shape()));
  }

  /// Adds a `QuantizeLinear` or `DequantizeLinear` of `x`, with the node's scale and zero point.
  Id quantization_node(const std::string& op, Id x, Value node, bool in_nibbles) {
    const ScaleLayout layout = ScaleLayout::of(node).value();
    const ir::Shape shape = layout.shape(node);
    const auto parameter = [&](Value value, DType dtype, bool is_nibbles) {
      if (!value.is<ir::Constant>() && !value.is<ir::Weight>()) {
        const Id flat = layout.block_size != 0
                            ? materialize(value)
                            : graph_.node("Reshape", {materialize(value),
                                                      graph_.integers(ir::is_single(value) ? Extents() : Extents{-1})});
        return cast(sym::product(value.shape()) == sym::product(shape) ? flat : expanded(flat, value.dtype(), shape),
                    value.dtype(), dtype);
      }
      const Tensor elements = layout.lay_out(node, elements_of(value), dtype);
      const std::string name = value.is<ir::Weight>() ? program_.weight_name(value) : "zero_point";
      return is_nibbles              ? graph_.nibbles(name, elements)
             : elements.count() == 1 ? graph_.constant(elements)
                                     : graph_.initializer(name, elements);
    };
    Attributes attributes;
    if (layout.axis) attributes.push_back({"axis", *layout.axis});
    if (layout.block_size != 0) attributes.push_back({"block_size", layout.block_size});
    const Id scale = parameter(node.input(1), DType::kF32, false);
    return graph_.node(op, {x, scale, parameter(node.input(2), node.input(2).dtype(), in_nibbles)}, attributes);
  }

  const writers::Program& program_;
  const ir::Graph& source_;
  Graph& graph_;
  Sizes& sizes_;
  Reductions reductions_;
  ir::Loops loops_;
  ir::PerValue<std::optional<Id>> ids_;
  /// Keyed by node id and rank.
  std::map<std::pair<int, size_t>, Id> weights_;
};

}  // namespace

void emit_nodes(const writers::Program& program, Runtime runtime, const std::vector<std::string>& output_names,
                Graph& graph) {
  Sizes sizes(program, graph);
  Emitter(program, runtime, graph, sizes).run(output_names);
}

}  // namespace lowbeam::onnx
