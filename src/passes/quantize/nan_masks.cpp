#include "passes/quantize/nan_masks.h"

#include <algorithm>
#include <cmath>

#include "base/element.h"
#include "passes/rewrite.h"

namespace lowbeam::passes {
namespace {

using ir::Array;

bool any_element(const Tensor& tensor, const auto& holds) {
  if (!is_float(tensor.dtype())) return false;
  const Tensor dense = tensor.dense();
  return with_element_type(dense.dtype(), [&]<class T>(T /*zero*/) {
    return std::any_of(dense.data<T>(), dense.data<T>() + dense.count(),
                       [&](T element) { return holds(cast_element<double>(element)); });
  });
}

/// A value split into finite numbers and a mask of the elements that are NaN instead.
struct Masked {
  Value numbers;
  /// Has the rank of `numbers` and broadcasts to their shape. Null if the value cannot be NaN.
  Value mask;
};

class NanDeferrer {
 public:
  NanDeferrer(const ir::Graph& graph, const ir::Weights& weights)
      : graph_(graph), weights_(weights), rebuilt_(graph), masked_(graph), is_fixed_(graph) {}

  ir::Graph run() && {
    copy_requirements(graph_, b_);
    for (const Value node : graph_.nodes) {
      b_.set_origin_like(node);
      is_fixed_[node] = is_fixed(node);
      const Masked masked = is_fixed_[node] ? Masked() : separate(node);
      // Users that can take the numbers and the mask separately do so. This node is dead unless another user needs it.
      rebuilt_[node] = masked.mask ? with_nans(array(masked.mask), array(masked.numbers)).value()
                                   : b_.emit(node.op(), rebuilt_.of(node.inputs()));
      masked_[node] = is_fixed_[node] ? Masked{rebuilt_[node], {}} : masked;
      if (is_fixed_[node] && is_masked_quantizer(node))
        masked_[node].numbers = rebuilt_[node] = rebuilt_[node.input(2)];
    }
    return std::move(b_).finish(rebuilt_.of(graph_.outputs));
  }

 private:
  Array array(Value value) { return {b_, value}; }

  static bool is_masked_quantizer(Value node) {
    return node.is<ir::Select>() && std::isnan(node.input(1).number().value_or(0)) &&
           node.input(2).is<ir::Dequantize>() && node.input(2).input().is<ir::Quantize>();
  }

  /// Whether the node depends only on sizes, finite constants and finite weights.
  bool is_fixed(Value node) const {
    if (const auto* weight = node.as<ir::Weight>()) return is_finite(weights_.at(weight->name));
    if (const std::optional<double> number = node.number()) return std::isfinite(*number);
    if (is_masked_quantizer(node)) return is_fixed_[node.input(2)];
    return !node.is<ir::Input>() && !ir::is_control(node.op()) &&
           std::ranges::all_of(node.inputs(), [&](Value input) -> bool { return is_fixed_[input]; });
  }

  Masked separate(Value node) {
    if (is_masked_quantizer(node)) return separate_quantizer(node);
    std::vector<Value> numbers;
    for (const Value input : node.inputs()) {
      if (!masked_[input].numbers) return {};
      numbers.push_back(masked_[input].numbers);
    }
    const Value mask = numbers.empty() || !is_float(node.dtype()) ? Value() : mask_of(node);
    return mask ? Masked{b_.emit(node.op(), numbers), mask} : Masked();
  }

  Masked separate_quantizer(Value node) {
    const Value dequantize = node.input(2);
    const Value quantize = dequantize.input();
    const Masked& x = masked_[quantize.input()];
    if (!is_fixed_[quantize.input(1)] || !is_fixed_[quantize.input(2)]) {
      return {rebuilt_[dequantize], rebuilt_[node.input(0)]};
    }
    if (!x.mask) return {rebuilt_[dequantize], is_nan(array(rebuilt_[quantize.input()]))};
    const Value scale = rebuilt_[quantize.input(1)];
    const Value zero = rebuilt_[quantize.input(2)];
    b_.set_origin_like(quantize);
    return {b_.emit(dequantize.op(), {b_.emit(quantize.op(), {x.numbers, scale, zero}), scale, zero}), x.mask};
  }

  /// The node's NaN mask. Null unless all of the node's NaNs are propagated from its operands.
  Value mask_of(Value node) {
    if (node.is<ir::MatMul>() || node.is<ir::Linear>()) return mask_of_matmul(node);
    if (keeps_finite(node)) {
      Value mask;
      for (const Value input : node.inputs()) mask = either(mask, masked_[input].mask);
      return mask;
    }
    const auto has_mask = [&](Value input) { return static_cast<bool>(masked_[input].mask); };
    if (!has_mask(node.input()) || std::ranges::any_of(std::span(node.inputs()).subspan(1), has_mask)) return {};
    const Array mask = array(masked_[node.input()].mask);
    if (const auto* reduce = node.as<ir::Reduce>())
      return reduce->kind == ReduceKind::kProduct ? Value() : any(mask, reduce->axes);
    if (const auto* pool = node.as<ir::Pool>()) return any_in_window(mask, node.input(), pool->size, pool->window);
    if (node.is<ir::Convolution>()) return mask_of_convolution(mask, node);
    return ir::is_view(node.op()) ? mask_of_view(mask, node) : Value();
  }

  /// Whether the node is elementwise, propagates NaN, and maps finite operands to a finite result.
  bool keeps_finite(Value node) const {
    using enum BinaryKind;
    if (node.is(kDiv)) return is_fixed_[node.input(1)];
    return node.is(kAdd) || node.is(kSub) || node.is(kMul) || node.is(kMin) || node.is(kMax) || node.is<ir::Cast>() ||
           node.is(UnaryKind::kSigmoid) || node.is(UnaryKind::kTanh) || node.is<ir::Gelu>();
  }

  Value mask_of_matmul(Value node) {
    const Value left = masked_[node.input(0)].mask;
    const Value right = masked_[node.input(1)].mask;
    if (node.is<ir::Linear>() && masked_[node.input(2)].mask) return {};
    return either(left ? any(array(left), {left.rank() - 1}) : Value(),
                  right ? array(any(array(right), {right.rank() - 2})).at_least(node.rank()).value() : Value());
  }

  Value mask_of_convolution(Array mask, Value node) {
    const ir::Convolution& op = *node.as<ir::Convolution>();
    if (!ir::is_static(node.input(1).shape())) return {};
    const bool is_grouped = op.groups > 1 && mask.size(1) != 1;
    mask = is_grouped ? mask.regroup(1, 1, {op.groups, node.input(1).size(1)}) : mask.unsqueeze(1);
    mask = array(any(mask, {2})).squeeze({2});

    const std::vector<int64_t> filters = ir::static_sizes(node.input(1).shape());
    ir::Axes size(filters.begin(), filters.end());
    size[0] = size[1] = 1;
    ir::Sliding window = op.window;
    for (ir::Axes* steps : {&window.stride, &window.dilation}) steps->insert(steps->begin(), 2, 1);
    for (ir::Axes* margins : {&window.before, &window.after}) margins->insert(margins->begin(), 2, 0);
    mask = array(any_in_window(mask, node.input(), size, window));
    if (!is_grouped) return mask;
    const ir::Expr filters_per_group = sym::floor_div(node.size(1), op.groups);
    return mask.unsqueeze(2).broadcast(ir::with_new_axis(mask.shape(), 2, filters_per_group)).merge(1, 2);
  }

  static Value mask_of_view(Array mask, Value node) {
    const Value source = node.input();
    const auto* slice = node.as<ir::Slice>();
    if (node.is<ir::Broadcast>() || (slice != nullptr && mask.size(slice->axis) == 1)) return mask;
    if (!node.is<ir::Reshape>()) return mask.builder().emit(node.op(), {mask});
    if (node.rank() == 0 || source.rank() == 0 || node.size(-1) != source.size(-1)) {
      return mask.broadcast(source.shape()).reshape(node.shape());
    }
    return mask.broadcast(ir::with_size(source.shape(), source.rank() - 1, mask.size(-1)))
        .reshape(ir::with_size(node.shape(), node.rank() - 1, mask.size(-1)));
  }

  Value either(Value first, Value second) {
    return first && second && first != second ? (array(first) | array(second)).value() : first ? first : second;
  }

  static Value any(Array mask, ir::Axes axes) {
    std::erase_if(axes, [&](int axis) { return mask.size(axis) == 1; });
    return mask.max(axes);
  }

  /// `mask` is the NaN mask of `source`.
  Value any_in_window(Array mask, Value source, const ir::Axes& size, const ir::Sliding& window) {
    ir::Shape shape = mask.shape();
    for (const int axis : ir::all_axes(mask.rank())) {
      if (window.count(axis, source.size(axis), size[axis]) != source.size(axis) || size[axis] > 1) {
        shape[axis] = source.size(axis);
      }
    }
    // The mask is pooled as floats, which every target does in one step.
    return array(b_.emit(ir::Pool{ReduceKind::kMax, size, window}, {mask.broadcast(shape).cast(DType::kF32)})) > 0;
  }

  const ir::Graph& graph_;
  const ir::Weights& weights_;
  ir::PerValue<Value> rebuilt_;
  /// Empty for a value that may hold NaNs or infinities that no mask tracks.
  ir::PerValue<Masked> masked_;
  ir::PerValue<bool> is_fixed_;
  ir::Builder b_;
};

}  // namespace

ir::Graph defer_nans(const ir::Graph& graph, const ir::Weights& weights) { return NanDeferrer(graph, weights).run(); }

bool is_finite(const Tensor& tensor) {
  return !any_element(tensor, [](double element) { return !std::isfinite(element); });
}

bool has_nan(const Tensor& tensor) {
  return any_element(tensor, [](double element) { return std::isnan(element); });
}

}  // namespace lowbeam::passes
