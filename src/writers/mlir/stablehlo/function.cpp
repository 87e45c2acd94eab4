#include "writers/mlir/stablehlo/function.h"

#include <algorithm>
#include <utility>

#include "ir/shapes.h"
#include "writers/mlir/syntax.h"

namespace lowbeam::mlir::stablehlo {
namespace {

std::string spell_type(const ir::Type& type) {
  std::string text = type_text(type);
  if (is_unsigned(type.dtype) && type.dtype != DType::kBool) text.insert(text.rfind('i'), "u");
  return text;
}

}  // namespace

Function::Function(const writers::Program& program)
    : GenericFunction({"stablehlo", "return", spell_type}), SizeEmitter(program) {
  for (const ir::Value input : program.graph().inputs) {
    inputs_.push_back(argument(input.as<ir::Input>()->name, input.type()));
  }
}

Ssa Function::literal(const std::string& elements, const ir::Type& type) {
  return op("constant", {}, type, fmt::format("value = {} : {}", elements, spell(type)));
}

Ssa Function::scalar(Scalar value) { return literal(splat(value), {value.dtype(), {}}); }

Ssa Function::sizes(const ir::Shape& shape) {
  const ir::Type type{DType::kI64, {std::ssize(shape)}};
  if (ir::is_static(shape)) return literal(fmt::format("dense<{}>", bracketed(ir::static_sizes(shape))), type);
  Ssas parts;
  for (const ir::Expr size : shape) parts.push_back(size.is_constant() ? sizes({size}) : reshape((*this)(size), {1}));
  return concatenate(parts, 0, type);
}

Ssa Function::iota(const ir::Shape& shape, int axis) {
  const std::string dimension = fmt::format("iota_dimension = {}", axis);
  const ir::Type type{DType::kI64, shape};
  return ir::is_static(shape) ? op("iota", {}, type, dimension) : op("dynamic_iota", {sizes(shape)}, type, dimension);
}

Ssa Function::binary(BinaryKind kind, const Ssa& a, const Ssa& b) {
  constexpr std::array kNames = {"add", "subtract", "multiply", "divide", "remainder", "power", "minimum", "maximum",
                                 "and", "or",       "xor",      "EQ",     "NE",        "LT",    "LE"};
  static_assert(kNames.size() == names_of(BinaryKind{}).size());
  const char* name = kNames.at(static_cast<size_t>(kind));
  if (!is_comparison(kind)) return op(name, {a, b}, a.type);
  return op("compare", {a, b}, {DType::kBool, a.shape()},
            fmt::format("comparison_direction = #stablehlo<comparison_direction {}>", name));
}

Ssa Function::convert(const Ssa& x, DType dtype) {
  return x.dtype() == dtype ? x : op("convert", {x}, {dtype, x.shape()});
}

Ssa Function::reshape(const Ssa& x, const ir::Shape& shape) {
  const ir::Type type{x.dtype(), shape};
  if (x.type == type) return x;
  return ir::is_static(shape) ? op("reshape", {x}, type) : op("dynamic_reshape", {x, sizes(shape)}, type);
}

Ssa Function::broadcast(const Ssa& x, const ir::Shape& shape) {
  const ir::Type type{x.dtype(), shape};
  if (x.type == type) return x;
  const ir::Axes axes = ir::all_axes(static_cast<int>(x.shape().size()));
  const std::string dimensions = "broadcast_dimensions = " + integer_array(axes);
  if (ir::is_static(shape)) return op("broadcast_in_dim", {x}, type, dimensions);
  ir::Axes kept = axes;
  std::erase_if(kept, [&](int axis) { return x.shape()[axis] != shape[axis]; });
  return op("dynamic_broadcast_in_dim", {x, sizes(shape)}, type,
            dimensions + ", known_nonexpanding_dimensions = " + integer_array(kept));
}

Ssa Function::slice(const Ssa& x, const ir::Slice& slice) {
  const auto along_axis = [&](ir::Expr others, ir::Expr own) {
    return ir::with_size(ir::Shape(x.shape().size(), others), slice.axis, own);
  };
  const ir::Type type{x.dtype(), ir::with_size(x.shape(), slice.axis, slice.length)};
  const ir::Expr end = slice.start + slice.length * slice.step;
  const ir::Shape starts = along_axis(0, slice.start);
  const ir::Shape ends =
      ir::with_size(x.shape(), slice.axis, slice.step == 1 ? end : sym::min(end, x.shape()[slice.axis]));
  const ir::Shape steps = along_axis(1, slice.step);
  if (!ir::is_static(starts) || !ir::is_static(ends)) {
    return op("real_dynamic_slice", {x, sizes(starts), sizes(ends), sizes(steps)}, type);
  }
  return op("slice", {x}, type,
            fmt::format("start_indices = {}, limit_indices = {}, strides = {}", integer_array(ir::static_sizes(starts)),
                        integer_array(ir::static_sizes(ends)), integer_array(ir::static_sizes(steps))));
}

Ssa Function::concatenate(const Ssas& parts, int axis, const ir::Type& type) {
  return parts.size() == 1 ? parts[0] : op("concatenate", parts, type, fmt::format("dimension = {}", axis));
}

Ssa Function::size_of_input(size_t input, size_t axis) {
  return convert(op("get_dimension_size", {inputs_[input]}, {DType::kI32, {}}, fmt::format("dimension = {}", axis)),
                 DType::kI64);
}

Ssa Function::apply(BinaryKind kind, const Ssa& a, const Ssa& b) {
  if (kind != BinaryKind::kDiv) return convert(binary(kind, a, b), DType::kI64);
  // A zero divisor fails an assertion, but must not trap while the sizes are evaluated.
  return binary(kind, a, binary(BinaryKind::kAdd, b, apply(BinaryKind::kEqual, b, constant(0))));
}

void Function::require(const Ssa& condition, const ir::Origin& source, const std::string& message) {
  std::string text = message;  // XLA reads it as a format
  std::ranges::replace(text, '{', '(');
  std::ranges::replace(text, '}', ')');
  const ir::Origin outer = std::exchange(origin, source);
  compound("custom_call", {binary(BinaryKind::kNotEqual, condition, constant(0))}, {},
           fmt::format("call_target_name = \"shape_assertion\", has_side_effect = true, api_version = 2 : i32, "
                       "error_message = {}",
                       string_literal(text)));
  origin = outer;
}

}  // namespace lowbeam::mlir::stablehlo
