#include "passes/quantize/dequantized.h"

#include <algorithm>
#include <utility>

#include "ir/quantization.h"

namespace lowbeam::passes {
namespace {

using ir::Expr;
using ir::Shape;

/// The number of quantization blocks along each axis after a reshape from `from` to `to`. Returns `nullopt` unless the
/// blocks are contiguous in row-major order and line up with the new axes.
std::optional<Shape> regrouped_blocks(std::span<const Expr> from, std::span<const Expr> blocks,
                                      std::span<const Expr> to) {
  for (size_t axis = 1; axis < from.size(); ++axis) {
    if (blocks[axis] != 1 && sym::product(blocks.first(axis)) != sym::product(from.first(axis))) return std::nullopt;
  }
  Expr left = sym::product(blocks);
  Shape counts;
  for (const Expr size : to) {
    if (left != 1 && size != 0 && sym::mod(left, size) == 0) {
      counts.push_back(size);
      left = left == size ? 1 : sym::floor_div(left, size);
    } else if (left.is_constant() && left != 0 && sym::mod(size, left) == 0) {
      counts.push_back(std::exchange(left, 1));
    } else {
      return std::nullopt;
    }
  }
  return left == 1 ? std::optional(counts) : std::nullopt;
}

/// Reshapes a scale or a zero point. A reshape regroups runs of adjacent axes, and each run's blocks are mapped alone.
Value reshaped_parameter(ir::Builder& b, Value parameter, const Shape& from, const Shape& to) {
  if (ir::is_single(parameter)) return b.reshape(parameter, Shape(to.size(), 1));
  Shape counts;
  size_t start = 0;
  for (size_t end = 1; end <= from.size(); ++end) {
    for (size_t other = to.size(); other > counts.size(); --other) {
      if (sym::product(std::span(from).first(end)) != sym::product(std::span(to).first(other))) continue;
      const std::optional<Shape> run = regrouped_blocks(std::span(from).subspan(start, end - start),
                                                        std::span(parameter.shape()).subspan(start, end - start),
                                                        std::span(to).first(other).subspan(counts.size()));
      if (!run) return {};
      counts = ir::joined(counts, *run);
      start = end;
    }
  }
  return counts.size() == to.size() ? b.reshape(parameter, counts) : Value();
}

Value gathered_parameter(ir::Builder& b, Value parameter, Value gather) {
  const int indexed = static_cast<int>(gather.inputs().size()) - 1;
  const Shape row = ir::trailing(parameter.shape(), parameter.rank() - indexed);
  if (sym::product(parameter.shape()) == sym::product(row)) return b.reshape(parameter, ir::padded(row, gather.rank()));
  for (int axis = 0; axis < indexed; ++axis) {
    if (parameter.size(axis) != gather.input().size(axis)) return {};
  }
  std::vector<Value> operands = gather.inputs();
  operands[0] = parameter;
  return b.emit(gather.op(), operands);
}

/// The scale or zero point for the result of a view or a gather, or null if block quantization cannot express it.
Value moved_parameter(ir::Builder& b, Value parameter, Value move) {
  if (move.is<ir::Gather>()) return gathered_parameter(b, parameter, move);
  if (move.is<ir::Reshape>()) return reshaped_parameter(b, parameter, move.input().shape(), move.shape());
  const auto* slice = move.as<ir::Slice>();
  if (move.is<ir::Broadcast>() || (slice != nullptr && parameter.size(slice->axis) == 1)) return parameter;
  if (slice != nullptr && parameter.size(slice->axis) != move.input().size(slice->axis)) return {};
  return b.emit(move.op(), {parameter});
}

Value after_move(ir::Builder& b, Value source, Value move) {
  const Value scale = moved_parameter(b, source.input(1), move);
  const Value zero = moved_parameter(b, source.input(2), move);
  if (!scale || !zero) return {};
  std::vector<Value> operands = move.inputs();
  operands[0] = source.input(0);
  return b.emit(source.op(), {b.emit(move.op(), operands), scale, zero});
}

ir::Dequantize full_range_dequantize(DType integers, DType result) {
  return {lowest_byte(integers), lowest_byte(integers) + 255, result};
}

Value dequantized_with_unit_scale(ir::Builder& b, Value integers, DType dtype) {
  const Shape single(integers.rank(), 1);
  return b.emit(full_range_dequantize(integers.dtype(), dtype),
                {integers, b.constant({DType::kF32, 1}, single), b.constant({integers.dtype(), 0}, single)});
}

/// Whether each element of the result is either an element of the first operand or 0.
bool picks_elements(Value node) {
  if (const auto* pool = node.as<ir::Pool>()) return pool->kind == ReduceKind::kMax;
  return node.is(BinaryKind::kMax) && node.input(1).number() == 0;
}

Value requantized(ir::Builder& b, Value source, Value picked) {
  if (picked.dtype() != DType::kF32 || !ir::is_per_tensor(source) || !has_integer_zero_point(source)) return {};
  const ir::Dequantize op = full_range_dequantize(source.input().dtype(), picked.dtype());
  const Value integers =
      b.emit(ir::Quantize{op.min, op.max, source.input().dtype()}, {picked, source.input(1), source.input(2)});
  return b.emit(op, {integers, source.input(1), source.input(2)});
}

/// Folds the subtraction or the multiplication of a hand-written `(integers.float() - zero) * scale` into `source`.
Value with_parameter(ir::Builder& b, Value source, Value step) {
  const bool is_scale = step.is(BinaryKind::kMul);
  std::vector<Value> operands = source.inputs();
  if (operands[1].number() != 1 || (!is_scale && operands[2].number() != 0)) return {};
  const Value given = step.input(1);
  operands[is_scale ? 1 : 2] =
      given.is<ir::Constant>() ? b.constant(given.as<ir::Constant>()->value, Shape(given.rank(), 1)) : given.input();
  for (int axis = 0; axis < step.rank(); ++axis) {
    if (operands[2].size(axis) != 1 && operands[2].size(axis) != ir::block_count(operands, axis)) return {};
  }
  return b.emit(source.op(), operands);
}

int offset_to(DType dtype) { return dtype == DType::kU8 ? 128 : -128; }

Value shifted_to(ir::Builder& b, Value integers, DType dtype) {
  const int offset = offset_to(dtype);
  if (ir::is_view(integers.op())) return b.emit_from(integers, {shifted_to(b, integers.input(), dtype)});
  if (const auto* constant = integers.as<ir::Constant>()) {
    return b.constant({dtype, constant->value.to_integer() + offset}, integers.shape());
  }
  if (!integers.is<ir::Quantize>() || integers.input(2).dtype() != integers.dtype()) {
    return ir::Array(b, integers).cast(dtype) + offset;  // it wraps
  }
  ir::Quantize op = *integers.as<ir::Quantize>();
  op = {op.min + offset, op.max + offset, dtype, op.by_reciprocal, op.adds_zero_first};
  return b.emit(op, {integers.input(0), integers.input(1), shifted_to(b, integers.input(2), dtype)});
}

}  // namespace

bool has_bytes(const ir::Graph& graph) { return std::ranges::any_of(graph.nodes, is_byte, &Value::dtype); }

Value as_dequantized(ir::Builder& b, Value value) {
  if (compute_type(value.dtype()) != DType::kF32) return {};
  if (value.is<ir::Dequantize>()) return is_byte(value.input().dtype()) ? value : Value();
  if (const auto* rows = value.as<ir::RoundRows>()) {
    return rows->block == 0 ? ir::fake_quantize_uint8({b, value.input()}, {value.rank() - 1}) : Value();
  }
  if (value.is<ir::Cast>() && is_byte(value.input().dtype()))
    return dequantized_with_unit_scale(b, value.input(), value.dtype());

  const bool moves = ir::is_view(value.op()) || value.is<ir::Gather>();
  const bool is_step = (value.is(BinaryKind::kMul) || value.is(BinaryKind::kSub)) &&
                       (value.input(1).is<ir::Constant>() || value.input(1).is<ir::Broadcast>());
  if (!moves && !is_step && !value.is<ir::Cast>() && !picks_elements(value)) return {};
  const Value source = as_dequantized(b, value.input());
  if (!source) return {};
  if (moves) return after_move(b, source, value);
  if (is_step) return with_parameter(b, source, value);
  if (!value.is<ir::Cast>()) return requantized(b, source, value);
  if (is_half(source.dtype())) return {};  // its result was already rounded to half precision
  ir::Dequantize op = *source.as<ir::Dequantize>();
  op.dtype = value.dtype();
  return b.emit(op, source.inputs());
}

Value in_float32(ir::Builder& b, Value dequantized) {
  ir::Dequantize op = *dequantized.as<ir::Dequantize>();
  op.dtype = DType::kF32;
  return b.emit(op, dequantized.inputs());
}

Value with_integers_of(ir::Builder& b, Value dequantized, DType dtype) {
  const DType given = dequantized.input().dtype();
  if (given == dtype || !is_byte(given) || !has_integer_zero_point(dequantized)) return dequantized;
  const ir::Dequantize& op = *dequantized.as<ir::Dequantize>();
  return b.emit(
      ir::Dequantize{op.min + offset_to(dtype), op.max + offset_to(dtype), op.dtype},
      {shifted_to(b, dequantized.input(0), dtype), dequantized.input(1), shifted_to(b, dequantized.input(2), dtype)});
}

ir::Graph look_up_integers(const ir::Graph& graph) {
  const Rule rule = [](Rewriter& b, Value node) {
    const Value found = node.is<ir::Gather>() ? as_dequantized(b, node.input()) : Value();
    return found && ir::weight_beneath(found.input()) ? after_move(b, found, node) : Value();
  };
  return has_bytes(graph) ? rewrite_once(graph, {&rule, 1}) : graph;
}

}  // namespace lowbeam::passes
