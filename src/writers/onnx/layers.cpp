#include "writers/onnx/layers.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/indexing.h"
#include "ir/recurrent.h"

namespace lowbeam::onnx {
namespace {

using ir::Expr;
using ir::ResizeMode;
using ir::Value;

bool is_power_of_two(double number) {
  int exponent = 0;
  return std::frexp(number, &exponent) == 0.5;
}

/// The factor by which ONNX must place the samples along a spatial axis, or 0 if the ratio of the sizes is right.
double own_factor(Value node, int axis) {
  const ir::Resize& op = *node.as<ir::Resize>();
  const double factor = op.factors.at(axis - 2);
  const bool is_ratio = std::trunc(factor) == factor &&
                        node.size(axis) == node.input().size(axis) * static_cast<int64_t>(std::min(factor, 1e6));
  return op.aligns_corners || is_ratio ? 0 : factor;
}

/// PyTorch multiplies a position by the float32 ratio of the sizes, and runtimes divide it by the inverse ratio. Where
/// the exact result is an integer, the two may pick different pixels.
bool picks_same_pixels(Value node, int axis) {
  constexpr int64_t kMaxCompared = 1 << 16;
  const ir::Resize& op = *node.as<ir::Resize>();
  const Expr length = node.input().size(axis);
  const Expr count = node.size(axis);
  if (const double factor = own_factor(node, axis); factor != 0) return is_power_of_two(factor);
  if (!length.is_constant() || !count.is_constant() || count.constant_term() > kMaxCompared) {
    const Expr times = sym::exact_quotient(count, length).value_or(0);
    return times.is_constant() && is_power_of_two(static_cast<double>(times.constant_term()));
  }
  const auto from = static_cast<float>(length.constant_term());
  const auto to = static_cast<float>(count.constant_term());
  const int halves = op.mode == ResizeMode::kNearestExact ? 1 : 0;
  for (int64_t i = 0; i < count.constant_term(); ++i) {
    const int64_t exact = (2 * i + halves) * length.constant_term() / (2 * count.constant_term());
    const float position = static_cast<float>(2 * i + halves) / 2;
    for (const float pixel : {position * (from / to), position / (to / from)}) {
      if (static_cast<int64_t>(pixel) != exact) return false;
    }
  }
  return true;
}

bool has_native_resize(Value node, const Options& options) {
  const ResizeMode mode = node.as<ir::Resize>()->mode;
  const ir::Axes spatial = ir::axes_between(2, node.rank());
  const auto has_factor = [&](int axis) { return own_factor(node, axis) != 0; };
  if (std::ranges::any_of(spatial, has_factor)) {
    // The runtime then computes the sizes too, in float32. And PyTorch ignores a factor that leaves a size unchanged.
    const auto is_exact = [&](int axis) {
      const double factor = node.as<ir::Resize>()->factors.at(axis - 2);
      const bool may_keep_size = factor > 1 && factor < 2 && sym::equal(node.size(axis), node.input().size(axis)) != 0;
      return factor > 0 && std::trunc(factor * 64) == factor * 64 && !may_keep_size;
    };
    if (!std::ranges::all_of(spatial, is_exact)) return false;
  }
  if (mode < ResizeMode::kLinear)
    return std::ranges::all_of(spatial, [&](int axis) { return picks_same_pixels(node, axis); });
  return mode == ResizeMode::kLinear ||
         (mode == ResizeMode::kCubic && node.rank() == 4 && options.runtime != Runtime::kTensorRt);
}

/// PyTorch applies the padding mode to each tap of a cubic, and ONNX to the point. PyTorch reflects a point
/// before it rounds it, and ONNX afterwards.
bool has_native_grid_sample(Value node, const Options& options) {
  const ir::GridSample& op = *node.as<ir::GridSample>();
  const bool is_cubic = op.interpolation == ir::Interpolation::kCubic;
  if (is_cubic && op.padding != ir::GridPadding::kZeros) return false;
  if (op.interpolation == ir::Interpolation::kNearest && op.padding == ir::GridPadding::kReflection) return false;
  return node.rank() == 4 || (!is_cubic && options.opset >= 20 && options.runtime != Runtime::kTensorRt);
}

bool has_native_transpose(Value node) {
  const ir::ConvTranspose& op = *node.as<ir::ConvTranspose>();
  return ir::is_static(node.input(1).shape()) &&
         std::ranges::equal(op.extra, op.convolution.window.stride, std::less());
}

ir::Axes gates_in_onnx(ir::Cell cell) {
  return cell == ir::Cell::kLstm ? ir::Axes{0, 3, 1, 2} : cell == ir::Cell::kGru ? ir::Axes{1, 0, 2} : ir::Axes{0};
}

bool has_native_cell(Value node) {
  return node.as<ir::Recurrent>()->cell != ir::Cell::kRelu && node.size(-1).is_constant();
}

}  // namespace

bool has_kernel_for_layer(Value node, const Options& options) {
  // ONNX Runtime sums a group's squares in float32, which loses 4e-4 over half a million pixels.
  constexpr int64_t kMaxGroup = 1 << 16;
  if (const auto* norm = node.as<ir::GroupNorm>(); norm != nullptr && options.runtime == Runtime::kOnnxRuntime) {
    const Expr channels = norm->groups == node.size(1) ? 1 : sym::floor_div(node.size(1), norm->groups);
    if ((channels * sym::product(ir::trailing(node.shape(), node.rank() - 2))).range().max > kMaxGroup) return false;
  }
  return is_float(node.dtype()) && node.dtype() != DType::kF64 && !options.decompositions.contains(node);
}

bool has_native_layer(Value node, const Options& options) {
  if (!has_kernel_for_layer(node, options)) return false;
  if (node.is<ir::Resize>()) return has_native_resize(node, options);
  if (node.is<ir::GridSample>()) return has_native_grid_sample(node, options);
  if (node.is<ir::ConvTranspose>()) return has_native_transpose(node);
  if (const auto* layer = node.as<ir::Recurrent>())
    return has_native_cell(node) && layer->gates == gates_in_onnx(layer->cell);
  if (const auto* norm = node.as<ir::GroupNorm>()) {
    const bool has_groups = options.opset >= 21 && norm->groups.is_constant() && node.size(1).is_constant();
    return node.rank() >= 3 && (norm->groups == node.size(1) || has_groups);
  }
  if (options.runtime == Runtime::kTensorRt) return false;
  if (node.is<ir::GroupedMatMul>()) return node.input(1).size(0).is_constant() && options.runtime != Runtime::kQonnx;
  // At any other length, ONNX Runtime's transform has errors from 4e-4 (at 400) to 4e-2 (at 30,011).
  const Expr length = node.input().size(-1);
  return node.is<ir::Dft>() && node.dtype() == DType::kF32 && length.is_constant() && length != 1 &&
         std::has_single_bit(static_cast<uint64_t>(length.constant_term()));
}

ir::Array rows_of_groups(ir::Array x, Expr groups) {
  const Expr pixels = sym::product(ir::trailing(x.shape(), x.rank() - 2));
  return x.reshape({x.size(0), groups, sym::floor_div(x.size(1), groups) * pixels});
}

Value bound_grid(passes::Rewriter& b, Value node, const Options& options) {
  if (!node.is<ir::GridSample>() || !has_native_layer(node, options)) return {};
  const ir::GridSample& op = *node.as<ir::GridSample>();
  const ir::Array grid(b, node.input(1));
  const bool reflects = op.padding == ir::GridPadding::kReflection;
  const double limit = reflects ? 6e4 : 8;  // from 8 on, every tap is outside the image
  const ir::Array points = where(grid == grid, clamp(grid, -limit, limit), reflects ? -1 : -limit);
  const ir::Array result(b, b.emit(op, {node.input(0), points}));
  if (op.padding != ir::GridPadding::kZeros || op.interpolation == ir::Interpolation::kNearest) return result;
  return result - (grid - grid).sum({-1}).move_axis(-1, 1);
}

Value pad_empty_batch(passes::Rewriter& b, Value node) {
  const bool is_recurrent = node.is<ir::Recurrent>();
  const bool has_groups = node.is<ir::GroupNorm>() && node.as<ir::GroupNorm>()->groups != node.size(1);
  if (!is_recurrent && !has_groups) return {};
  const int axis = is_recurrent ? 1 : 0;
  const Expr missing = sym::equal(node.size(axis), 0);
  ir::Arrays in = arrays_of(b, node.inputs());
  in[0] = pad(in[0], axis, 0, missing);
  if (is_recurrent) in[1] = pad(in[1], 2, 0, missing);
  return missing == 0 ? Value() : b.slice(b.emit(node.op(), values_of(in)), axis, 0, node.size(axis));
}

// A NaN in a step's input or in the initial states makes that step and all later ones NaN.
Value keep_nan_in_sequences(passes::Rewriter& b, Value node, const Options& options) {
  if (!node.is<ir::Recurrent>() || !has_kernel_for_layer(node, options) || !has_native_cell(node)) return {};
  const ir::Array totals = ir::Array(b, node.input(0)).widened().sum({2});
  const ir::Array starts_nan = is_nan(ir::Array(b, node.input(1))).max({0, 3}).squeeze({0}).move_axis(0, -1);
  const Expr steps = totals.size(0);
  const Expr directions = starts_nan.size(-1);
  // Each direction's time rises from step to step, and is greatest for the final states.
  const ir::Array row = ir::arange(b, node.size(0)).cast(DType::kF32).with_trailing_axes(2);
  const ir::Array times = directions == 1 ? row : ir::concat({row, where(row < steps, -row, 0)}, 2);
  const ir::Array otherwise = where(starts_nan.reshape({1, node.size(1), directions}), -ir::kInfinity,
                                    ir::Term(ir::kInfinity).to_array(totals));
  const ir::Array first = where(totals == totals, otherwise, minimum(times.slice(0, 0, steps), otherwise)).min({0});
  const ir::Array all = ir::Array(b, node).regroup(2, 1, {directions, node.input(3).size(2)});
  return (all - where(times >= first, ir::kNan, ir::Term(0).to_array(all)).unsqueeze(3)).reshape(node.shape());
}

Value fit_layer(passes::Rewriter& b, Value node, const Options& options) {
  if (!has_kernel_for_layer(node, options)) return {};
  ir::Arrays in = arrays_of(b, node.inputs());
  if (const auto* layer = node.as<ir::Recurrent>(); layer != nullptr && has_native_cell(node)) {
    const ir::Axes gates = gates_in_onnx(layer->cell);
    const ir::Axes order = ir::permuted(ir::inverse_of(layer->gates), gates);
    for (size_t i = 2; i < in.size(); ++i) in[i] = reordered_gates(in[i], i == 4 ? 2 : 1, order);
    return b.emit(ir::Recurrent{layer->cell, gates}, values_of(in));
  }
  const auto* norm = node.as<ir::GroupNorm>();
  if (norm == nullptr) return {};
  ir::Array result = in[0].sibling(b.emit(*norm, {rows_of_groups(in[0], norm->groups)})).reshape(node.shape());
  if (in.size() > 1) result = result * in[1].with_trailing_axes(node.rank() - 2);
  return in.size() > 2 ? result + in[2].with_trailing_axes(node.rank() - 2) : result;
}

// A signal is resized as an image of one row, since ONNX Runtime would also interpolate across its batch and channels.
Id Layers::operator()(const ir::Resize& op, Value node, const std::vector<Id>& in) {
  const bool is_signal = node.rank() == 3;
  const DType wide = arithmetic_.supported_type(node.dtype());
  Id x = arithmetic_.cast(in[0], node.dtype(), wide);
  if (is_signal) x = graph_.node("Unsqueeze", {x, graph_.integers({2})});

  // Factors also suit an empty batch, whose size would have no ratio.
  std::vector<float> factors(is_signal ? 3 : 2, 1);
  for (int axis = 2; axis < node.rank(); ++axis) {
    const Expr times = sym::exact_quotient(node.size(axis), node.input().size(axis)).value_or(0);
    const double ratio = times.is_constant() ? static_cast<double>(times.constant_term()) : 0;
    factors.push_back(static_cast<float>(own_factor(node, axis) != 0 ? own_factor(node, axis) : ratio));
  }
  std::vector<Id> operands = {x, graph_.absent(), graph_.absent()};
  if (std::ranges::count(factors, 0) == 0) {
    const Tensor scales = Tensor::uninitialized(DType::kF32, {std::ssize(factors)});
    std::ranges::copy(factors, scales.data<float>());
    operands.back() = graph_.constant(scales);
  } else {
    operands.push_back(sizes_.shape(is_signal ? ir::with_new_axis(op.shape, 2) : op.shape));
  }

  const bool is_nearest = op.mode < ResizeMode::kLinear;
  const char* positions = op.mode == ResizeMode::kNearest ? "asymmetric"
                          : op.aligns_corners             ? "align_corners"
                                                          : "half_pixel";
  std::vector<Attribute> attributes = {{"mode", is_nearest                       ? "nearest"
                                                : op.mode == ResizeMode::kLinear ? "linear"
                                                                                 : "cubic"},
                                       {"coordinate_transformation_mode", positions}};
  if (is_nearest)
    attributes.push_back({"nearest_mode", op.mode == ResizeMode::kNearest ? "floor" : "round_prefer_ceil"});
  x = graph_.node("Resize", operands, attributes);
  return arithmetic_.cast(is_signal ? graph_.node("Squeeze", {x, graph_.integers({2})}) : x, wide, node.dtype());
}

Id Layers::operator()(const ir::GridSample& op, Value node, const std::vector<Id>& in) {
  std::string mode(name_of(op.interpolation));
  if (graph_.opset < 20 && op.interpolation != ir::Interpolation::kNearest) mode = "bi" + mode;
  return arithmetic_.compute("GridSample", in, node.dtype(),
                             {{"mode", mode},
                              {"padding_mode", std::string(name_of(op.padding))},
                              {"align_corners", op.aligns_corners ? 1 : 0}});
}

Id Layers::operator()(const ir::ConvTranspose& op, Value node, const std::vector<Id>& in) {
  std::vector<Attribute> attributes = sliding_attributes(op.convolution.window, 0);
  attributes.push_back({"group", op.convolution.groups});
  attributes.push_back({"output_padding", std::vector<int64_t>(op.extra.begin(), op.extra.end())});
  return arithmetic_.compute("ConvTranspose", in, node.dtype(), attributes);
}

Id Layers::operator()(const ir::GroupNorm& op, Value node, std::vector<Id> in) {
  if (in.size() < 2) in.push_back(arithmetic_.filled({node.dtype(), 1}, node.size(1)));
  if (in.size() < 3) in.push_back(arithmetic_.filled({node.dtype(), 0}, node.size(1)));
  const Attribute epsilon{"epsilon", static_cast<float>(op.epsilon)};
  if (op.groups == node.size(1)) return arithmetic_.compute("InstanceNormalization", in, node.dtype(), {epsilon});
  return arithmetic_.compute("GroupNormalization", in, node.dtype(),
                             {epsilon, {"num_groups", op.groups.constant_term()}});
}

Id Layers::operator()(const ir::Recurrent& op, Value node, std::vector<Id> in) {
  const DType wide = node.dtype() == DType::kF16 ? DType::kF16 : DType::kF32;
  const Value hidden = node.input(3);
  in = arithmetic_.cast_all(in, node.dtype(), wide);
  const Id biases = in.size() > 4 ? reshaped(in[4], {hidden.size(0), 2 * hidden.size(1)}) : graph_.absent();
  std::vector<Id> operands = {in[0], in[2], in[3], biases, graph_.absent()};
  const int states = state_count(op.cell);
  for (int i = 0; i < states; ++i) operands.push_back(graph_.node("Gather", {in[1], sizes_.scalar(i)}));
  std::vector<Attribute> attributes = {{"hidden_size", hidden.size(2).constant_term()},
                                       {"direction", hidden.size(0) == 1 ? "forward" : "bidirectional"}};
  if (op.cell == ir::Cell::kGru) attributes.push_back({"linear_before_reset", 1});

  const char* name = op.cell == ir::Cell::kLstm ? "LSTM" : op.cell == ir::Cell::kGru ? "GRU" : "RNN";
  std::vector<Id> results = graph_.node_with(1 + states, name, operands, attributes);
  for (Id& last : std::span(results).subspan(1)) last = graph_.node("Unsqueeze", {last, graph_.integers({0})});
  const Id all = graph_.node("Concat", results, {{"axis", 0}});
  const Id by_sequence = graph_.node("Transpose", {all}, {{"perm", std::vector<int64_t>{0, 2, 1, 3}}});
  return arithmetic_.cast(reshaped(by_sequence, node.shape()), wide, node.dtype());
}

// ONNX's transform takes [batch, length, parts] and by default runs along that length, in every opset.
Id Layers::operator()(const ir::Dft& op, Value node, const std::vector<Id>& in) {
  const Expr length = node.input().size(-1);
  const ir::Shape columns = {sym::product(ir::leading(node.input().shape(), 1)), length, 1};
  Id z = reshaped(in[0], columns);
  if (node.input(1).number() != 0 || op.is_inverse)
    z = graph_.node("Concat", {z, reshaped(in[1], columns)}, {{"axis", 2}});
  z = graph_.node("DFT", {z}, {{"inverse", op.is_inverse ? 1 : 0}});
  if (op.count != length) z = graph_.node("Slice", {z, sizes_(0), sizes_(op.count), graph_.integers({1})});
  if (op.is_inverse) z = graph_.node("Mul", {z, arithmetic_.scalar({DType::kF32, length.constant_term()})});
  return reshaped(graph_.node("Transpose", {z}, {{"perm", std::vector<int64_t>{2, 0, 1}}}), node.shape());
}

Id Layers::multiply_groups(Value node, Id rows, Id ends, FunctionRef<Id(int64_t)> matrix) {
  const auto slice = [&](Id x, Id start, Id end) {
    return graph_.node("Slice", {x, start, end, graph_.integers({0})});
  };
  std::vector<Id> parts;
  Id start = sizes_(0);
  for (int64_t group = 0; group < node.input(1).size(0).constant_term(); ++group) {
    const Id end = slice(ends, sizes_(group), sizes_(group + 1));
    parts.push_back(arithmetic_.compute("MatMul", {slice(rows, start, end), matrix(group)}, node.dtype()));
    start = end;
  }
  const Id zeros = arithmetic_.expanded(arithmetic_.scalar({node.dtype(), 0}), node.dtype(), node.shape());
  parts.push_back(slice(zeros, start, sizes_(node.size(0))));
  return graph_.node("Concat", parts, {{"axis", 0}});
}

}  // namespace lowbeam::onnx
