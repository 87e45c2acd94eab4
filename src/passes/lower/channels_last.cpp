#include "passes/lower/channels_last.h"

#include <algorithm>

#include "ir/quantization.h"

namespace lowbeam::passes {
namespace {

using ir::Array;

bool is_from_channels_last(Value value) {
  return value.rank() >= 3 && value.is<ir::Permute>() &&
         value.as<ir::Permute>()->order == ir::inverse_of(ir::to_channels_last(value.rank()));
}

bool has_layout_of_its_own(Value value) {
  return !is_from_channels_last(value) && !value.is<ir::Broadcast>() && !value.inputs().empty();
}

Value channels_last(ir::Builder& b, Value value) {
  const ir::Axes order = ir::to_channels_last(value.rank());
  if (value.is<ir::Broadcast>()) {
    return b.broadcast(channels_last(b, value.input()), ir::permuted(value.shape(), order));
  }
  return is_from_channels_last(value) ? value.input() : b.permute(value, order);
}

/// Adapts the operation to operands whose axes are permuted by `order`, if that is possible.
std::optional<ir::Op> reordered(ir::Op op, const ir::Axes& order) {
  const ir::Axes new_axis = ir::inverse_of(order);
  if (auto* slice = std::get_if<ir::Slice>(&op)) {
    slice->axis = new_axis[slice->axis];
  } else if (auto* concat = std::get_if<ir::Concat>(&op)) {
    concat->axis = new_axis[concat->axis];
  } else if (auto* reduce = std::get_if<ir::Reduce>(&op)) {
    reduce->axes = ir::permuted(new_axis, reduce->axes);
    std::ranges::sort(reduce->axes);
  } else if (auto* pool = std::get_if<ir::Pool>(&op)) {
    ir::Sliding& window = pool->window;
    for (ir::Axes* list : {&pool->size, &window.stride, &window.dilation, &window.before, &window.after}) {
      *list = ir::permuted(*list, order);
    }
  } else if (auto* reshape = std::get_if<ir::Reshape>(&op)) {
    reshape->shape = ir::permuted(reshape->shape, order);
  } else if (!ir::is_elementwise(op) && !ir::is_quantize_or_dequantize(op)) {
    return std::nullopt;
  }
  return op;
}

/// `filters` is [O, window..., C / groups].
Array convolution_as_matmul(const ir::Convolution& op, Array x, Array filters, DType dtype) {
  const std::vector<int64_t> size = ir::static_sizes({filters.shape().begin() + 1, filters.shape().end() - 1});
  const auto all_are = [](const auto& list, int value) { return std::ranges::count(list, value) == std::ssize(list); };
  const ir::Expr count = filters.size(0);
  const bool is_depthwise = op.groups > 1 && count == op.groups && filters.size(-1) == 1;
  filters = filters.merge(1, filters.rank() - 1);

  // A dynamically quantized input must stay a convolution: only that step can choose integers or floats per image.
  const bool is_rounded = ir::is_fake_quantize_if_finite(x.value().is<ir::Permute>() ? x.value().input() : x.value());
  if (op.groups == 1 && all_are(size, 1) && all_are(op.window.before, 0) && all_are(op.window.after, 0) &&
      !is_rounded) {
    for (int axis = 0; axis < std::ssize(size); ++axis) {
      x = x.slice(axis + 1, 0, op.window.count(axis, x.size(axis + 1), 1), op.window.stride[axis]);
    }
    return matmul(x, filters.transpose(), dtype);
  }
  const int matrices = is_depthwise ? 1 : op.groups;
  const Array stack = filters.regroup(0, 1, {matrices, sym::floor_div(count, matrices)}).transpose();
  return x.sibling(
      x.builder().emit(ir::PatchMatMul{{size.begin(), size.end()}, op.window, op.groups, dtype}, {x, stack}));
}

}  // namespace

Rule convolve_channels_last(bool is_rounded) {
  return [is_rounded](Rewriter& b, Value node) -> Value {
    const auto* op = node.as<ir::Convolution>();
    if (op == nullptr || compute_type(node.dtype()) != DType::kF32 || !ir::is_static(node.input(1).shape())) return {};
    Array result = convolution_as_matmul(*op, {b, channels_last(b, node.input(0))},
                                         {b, channels_last(b, node.input(1))}, is_rounded ? node.dtype() : DType::kF32);
    if (node.inputs().size() > 2) result = result.widened() + Array(b, node.input(2)).widened();
    return result.cast(node.dtype()).move_axis(-1, 1);
  };
}

Value stay_channels_last(Rewriter& b, Value node) {
  if (std::ranges::none_of(node.inputs(), is_from_channels_last)) return {};
  if (const auto* permute = node.as<ir::Permute>()) {
    return b.permute(node.input().input(), ir::permuted(node.input().as<ir::Permute>()->order, permute->order));
  }
  // At rank 3 any transpose looks like channels-last, and it must not change the layout of a token sequence.
  if (node.rank() < 3 || (node.rank() == 3 && std::ranges::any_of(node.inputs(), has_layout_of_its_own))) return {};
  if (node.is<ir::Reshape>() && (node.size(0) != node.input().size(0) || node.size(1) != node.input().size(1)))
    return {};
  const ir::Axes order = ir::to_channels_last(node.rank());
  const std::optional<ir::Op> op = reordered(node.op(), order);
  if (!op) return {};
  std::vector<Value> inputs = node.inputs();
  for (Value& input : inputs) input = channels_last(b, input);
  return b.permute(b.emit(*op, inputs), ir::inverse_of(order));
}

}  // namespace lowbeam::passes
