#include "writers/mlir/tosa/function.h"

#include <fmt/core.h>

#include "base/text.h"
#include "ir/shapes.h"
#include "writers/mlir/syntax.h"

namespace lowbeam::mlir::tosa {
namespace {

std::string spell_tensor(const ir::Type& type) { return type_text(type); }

int64_t saturated(int64_t number) { return std::clamp<int64_t>(number, INT32_MIN, INT32_MAX); }

Tensor with_stand_in(const Tensor& data) {
  if (data.dtype() == DType::kU8) return {DType::kI8, data.shape(), data.strides(), data.bytes()};
  if (size_of(data.dtype()) < 8) return data;
  const Tensor wide = data.dense();
  const Tensor narrow = Tensor::uninitialized(stand_in(data.dtype()), data.shape());
  const auto convert = [&]<class From, class To>(const From* from, To* to, auto each) {
    std::transform(from, from + wide.count(), to, each);
  };
  if (data.dtype() == DType::kI64) {
    convert(wide.data<int64_t>(), narrow.data<int32_t>(), saturated);
  } else {
    convert(wide.data<double>(), narrow.data<float>(), [](double x) { return static_cast<float>(x); });
  }
  return narrow;
}

ir::Shape broadcast_shape_of(const Ssas& operands) {
  ir::Shape shape = operands[0].shape();
  for (const Ssa& operand : operands) shape = ir::broadcast_shape(shape, operand.shape());
  return shape;
}

/// Sliding operators take images, and a signal is an image of one row.
ir::Shape as_image(const ir::Shape& shape, int row_axis = 1) {
  return shape.size() == 3 ? ir::with_new_axis(shape, row_axis) : shape;
}

}  // namespace

DType stand_in(DType dtype) {
  return dtype == DType::kI64   ? DType::kI32
         : dtype == DType::kF64 ? DType::kF32
         : dtype == DType::kU8  ? DType::kI8
                                : dtype;
}

Function::Function(Module& module) : GenericFunction({"tosa", "yield", spell_tensor}), module_(module) {}

Ssa Function::constant(const std::string& name, const Tensor& data) {
  if (data.count() == 1) return scalar(data.at(0), data.rank());
  const Tensor stored = data.dtype() == DType::kBool ? as_stored(data) : with_stand_in(data);
  const ir::Type type = ir::type_of(stored);
  return cast(op("const", {}, type, fmt::format("values = {} : {}", module_.add_weight(name, stored), spell(type))),
              stand_in(data.dtype()));
}

Ssa Function::scalar(Scalar value, size_t rank) {
  const ir::Type type{stand_in(value.dtype()), ir::Shape(rank, 1)};
  const Scalar narrow =
      value.dtype() == DType::kI64 ? Scalar(type.dtype, saturated(value.to_integer())) : value.cast(type.dtype);
  return op("const", {}, type, fmt::format("values = {} : {}", splat(narrow), spell(type)));
}

Ssa Function::sizes(const ir::Shape& shape) {
  const std::string elements = shape.empty() ? "" : bracketed(ir::static_sizes(shape));
  return op("const_shape", {}, {}, fmt::format("values = dense<{}> : tensor<{}xindex>", elements, shape.size()),
            fmt::format("!tosa.shape<{}>", shape.size()));
}

Ssa Function::elementwise(std::string_view name, const Ssas& operands, std::optional<DType> dtype) {
  return op(name, operands, {dtype.value_or(operands.back().dtype()), broadcast_shape_of(operands)});
}

Ssa Function::multiply(const Ssa& a, const Ssa& b) {
  return op("mul", {a, b, zero_point(DType::kI8, 0)}, {a.dtype(), broadcast_shape_of({a, b})});
}

Ssa Function::negate(const Ssa& x) {
  return op("negate", {x, zero_point(x.dtype(), 0), zero_point(x.dtype(), 0)}, x.type);
}

Ssa Function::cast(const Ssa& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  const auto through = [&](DType middle) { return cast(cast(x, middle), dtype); };
  if (x.dtype() == DType::kBool && is_float(dtype)) return through(DType::kI8);
  const bool has_float32 = x.dtype() == DType::kF32 || dtype == DType::kF32;
  if (!has_float32 && (is_narrow_float(x.dtype()) || is_narrow_float(dtype))) return through(DType::kF32);
  return op("cast", {x}, {dtype, x.shape()});
}

Ssa Function::clamp(const Ssa& x, int64_t low, int64_t high) {
  if (x.dtype() == DType::kI8) {
    return low <= INT8_MIN && high >= INT8_MAX
               ? x
               : op("clamp", {x}, x.type, fmt::format("min_val = {} : i8, max_val = {} : i8", low, high));
  }
  const auto limit = [&](int64_t number) { return scalar({DType::kI64, number}, x.shape().size()); };
  const Ssa raised = low <= INT32_MIN ? x : elementwise("maximum", {x, limit(low)});
  return high >= INT32_MAX ? raised : elementwise("minimum", {raised, limit(high)});
}

Ssa Function::reshape(const Ssa& x, const ir::Shape& shape) {
  return x.shape() == shape ? x : op("reshape", {x, sizes(shape)}, {x.dtype(), shape});
}

// Axes that stay together are merged if the rank is above 6, which is the most that level 8K allows.
Ssa Function::transpose(const Ssa& x, const ir::Axes& order) {
  constexpr size_t kMaxRank = 6;
  const ir::Shape result = ir::permuted(x.shape(), order);
  ir::Axes moved = order;
  std::erase_if(moved, [&](int axis) { return x.shape()[axis] == 1; });
  if (std::ranges::is_sorted(moved)) return reshape(x, result);
  for (size_t i = 0; order.size() > kMaxRank && i < order.size(); ++i) {
    const int axis = order[i];
    if (x.shape()[axis] != 1 && (i == 0 || order[i - 1] != axis - 1)) continue;
    ir::Shape merged = x.shape();
    if (merged[axis] != 1) merged[axis - 1] = merged[axis - 1] * merged[axis];
    ir::Axes rest = order;
    std::erase(rest, axis);
    for (int& other : rest) other -= other > axis ? 1 : 0;
    return reshape(transpose(reshape(x, ir::without_axes(merged, {axis})), rest), result);
  }
  return op("transpose", {x}, {x.dtype(), result}, "perms = " + integer_array(order, "i32"));
}

Ssa Function::broadcast(const Ssa& x, const ir::Shape& shape) {
  if (x.shape() == shape) return x;
  ir::Shape multiples = shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) multiples[axis] = x.shape()[axis] == 1 ? shape[axis] : 1;
  return op("tile", {x, sizes(multiples)}, {x.dtype(), shape});
}

Ssa Function::slice(const Ssa& x, int axis, int64_t start, int64_t length) {
  const ir::Shape shape = ir::with_size(x.shape(), axis, length);
  if (shape == x.shape()) return x;
  return op("slice", {x, sizes(ir::with_size(ir::Shape(shape.size(), 0), axis, start)), sizes(shape)},
            {x.dtype(), shape});
}

Ssa Function::reduce(ReduceKind kind, Ssa x, const ir::Axes& axes) {
  const std::string_view of_bools = kind == ReduceKind::kMax || kind == ReduceKind::kSum ? "any" : "all";
  const std::string name = fmt::format("reduce_{}", x.dtype() == DType::kBool ? of_bools : name_of(kind));
  for (const int axis : axes) {
    if (x.shape()[axis] != 1)
      x = op(name, {x}, {x.dtype(), ir::with_size(x.shape(), axis, 1)}, fmt::format("axis = {} : i32", axis));
  }
  return x;
}

Ssa Function::matmul(const Ssa& a, const Ssa& b, ZeroPoints zeros) {
  const ir::Expr batch = sym::product(ir::leading(b.shape(), 2));
  const ir::Expr rows = sym::floor_div(sym::product(ir::leading(a.shape(), 1)), batch);
  const ir::Expr columns = b.shape().back();
  const Ssas operands = {reshape(a, {batch, rows, a.shape().back()}), reshape(b, {batch, a.shape().back(), columns}),
                         zero_point(a.dtype(), zeros.input), zero_point(b.dtype(), zeros.weight)};
  const Ssa product = op("matmul", operands, {is_float(a.dtype()) ? DType::kF32 : DType::kI32, {batch, rows, columns}});
  return reshape(product, ir::joined(ir::leading(a.shape(), 1), {columns}));
}

std::string Function::fit_windows(Ssa& x, ir::Sliding window, ir::Axes size, bool has_dilation) {
  if (size.size() == 1) {
    for (ir::Axes* steps : {&size, &window.stride, &window.dilation}) steps->insert(steps->begin(), 1);
    for (ir::Axes* margins : {&window.before, &window.after}) margins->insert(margins->begin(), 0);
  }
  x = reshape(x, as_image(x.shape()));
  Extents padding;
  for (const int i : ir::all_axes(static_cast<int>(size.size()))) {
    const int64_t length = x.shape()[i + 1].constant_term();
    const int64_t last_start = (window.count(i, length, size[i]).constant_term() - 1) * window.stride[i];
    const int64_t reach = last_start + int64_t{size[i] - 1} * window.dilation[i] + 1 - window.before[i];
    x = slice(x, i + 1, 0, std::min(reach, length));
    padding.insert(padding.end(), {window.before[i], std::max<int64_t>(reach - length, 0)});
  }
  return fmt::format("pad = {}, stride = {}, {}", integer_array(padding), integer_array(window.stride),
                     has_dilation ? "dilation = " + integer_array(window.dilation) : "kernel = " + integer_array(size));
}

ir::Axes Function::filter_order(ir::Value convolution) {
  return is_depthwise(convolution) ? ir::moving_order(convolution.rank(), 2, 0, convolution.rank() - 2)
                                   : ir::to_channels_last(convolution.rank());
}

Ssa Function::convolve(ir::Value node, const Ssa& x, const Ssa& filters, const Ssa& bias, ZeroPoints zeros) {
  const ir::Convolution& convolution = *node.as<ir::Convolution>();
  const Extents size = ir::static_sizes(ir::trailing(node.input(1).shape(), node.rank() - 2));
  Ssa image = x;
  const std::string windows = fit_windows(image, convolution.window, {size.begin(), size.end()}, true);
  ir::Shape weight = as_image(filters.shape(), is_depthwise(node) ? 0 : 1);
  if (is_depthwise(node))
    weight = ir::spliced(weight, 2, 2, {convolution.groups, sym::floor_div(node.size(1), convolution.groups)});
  const ir::Shape shape = ir::permuted(node.shape(), ir::to_channels_last(node.rank()));
  const Ssas operands = {image, reshape(filters, weight), bias, zero_point(x.dtype(), zeros.input),
                         zero_point(x.dtype(), zeros.weight)};
  const char* name = is_depthwise(node) ? "depthwise_conv2d" : node.rank() == 5 ? "conv3d" : "conv2d";
  return reshape(op(name, operands, {bias.dtype(), as_image(shape)},
                    windows + (is_float(x.dtype()) ? ", acc_type = f32" : ", acc_type = i32")),
                 shape);
}

Ssa Function::pool(ir::Value node, const Ssa& x) {
  const auto& [kind, size, window] = *node.as<ir::Pool>();
  const auto spatial = [](const ir::Axes& numbers) { return ir::Axes(numbers.begin() + 2, numbers.end()); };
  Ssa image = x;
  const std::string windows = fit_windows(
      image, {spatial(window.stride), spatial(window.dilation), spatial(window.before), spatial(window.after)},
      spatial(size), false);
  const ir::Shape shape = ir::permuted(node.shape(), ir::to_channels_last(node.rank()));
  const ir::Type type{x.dtype(), as_image(shape)};
  if (kind == ReduceKind::kMax) return reshape(op("max_pool2d", {image}, type, windows), shape);
  const Ssa zero = zero_point(x.dtype(), 0);
  return reshape(op("avg_pool2d", {image, zero, zero}, type,
                    windows + (is_float(x.dtype()) ? ", acc_type = f32" : ", acc_type = i32")),
                 shape);
}

}  // namespace lowbeam::mlir::tosa
