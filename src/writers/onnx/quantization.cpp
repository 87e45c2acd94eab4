#include "writers/onnx/quantization.h"

#include <algorithm>

#include "ir/definitions.h"
#include "ir/quantization.h"
#include "passes/quantize/dequantized.h"
#include "passes/quantize/integer_matmuls.h"
#include "reference/evaluate.h"

namespace lowbeam::onnx {
namespace {

using ir::Array;
using ir::Value;
using passes::Rewriter;

DType integers_of(Value node) { return node.is<ir::Quantize>() ? node.dtype() : node.input().dtype(); }

Value as_unsigned(Rewriter& b, Value dequantized) { return passes::with_integers_of(b, dequantized, DType::kU8); }

// ONNX Runtime's x86 kernels take unsigned activations, and fuse a layer only if its input and output dtypes match.
Value unsigned_activation(Rewriter& b, Value node) {
  return node.is<ir::Dequantize>() && !ir::weight_beneath(node.input()) ? as_unsigned(b, node) : Value();
}

/// Without VNNI, ONNX Runtime sums two products of uint8 and int8 in 16 bits, and saturates. Two unsigned operands are
/// exact, and so are signed weights of up to 7 bits.
Value without_saturation(Rewriter& b, Value weights) {
  const ir::Dequantize& op = *weights.as<ir::Dequantize>();
  return op.min >= -64 && op.max <= 64 ? weights : as_unsigned(b, weights);
}

// (a - zero) * scale @ w = (a @ w - zero * sum(w)) * scale, since runtimes take no per-token scale or zero point.
Value with_scales_outside(Rewriter& b, Value node, Value left, Value right) {
  const ir::Shape single(left.rank(), 1);
  const bool has_one_zero = ir::is_single(left.input(2));
  if (!has_one_zero && (node.is<ir::Convolution>() || right.rank() > 2)) return {};
  const Value bare = b.emit(left.op(), {left.input(0), b.constant({DType::kF32, 1}, single),
                                        has_one_zero ? left.input(2) : b.constant({left.input().dtype(), 0}, single)});
  return passes::rebuild_matmul(b, node, bare, right, [&](Array sums) {
    // The weights are expanded to their definition, which a runtime constant-folds. It never folds a DequantizeLinear.
    if (!has_one_zero)
      sums = sums - Array(b, left.input(2)).cast(DType::kF32) * Array(b, ir::expand(b, right)).sum({0});
    return sums * Array(b, left.input(1)).cast(DType::kF32);
  });
}

// ONNX Runtime would quantize, unasked, a float weight that stands between DequantizeLinear and QuantizeLinear.
Value with_float_input(Rewriter& b, Value node) {
  std::vector<Value> operands = node.inputs();
  const Value dequantized = passes::as_dequantized(b, operands[0]);
  if (!dequantized || !ir::is_per_tensor(dequantized)) return {};
  operands[0] = ir::expand(b, dequantized);
  return b.emit(node.op(), operands);
}

/// Returns `factor`, with NaN for each row in which the matmul's left operand has a NaN. Quantizing that operand loses
/// the NaN, whether the file does so or the runtime.
Array with_nans_of_rows(Rewriter& b, Value matmul, const ir::Term& factor) {
  const Value left = matmul.input(0);
  const Array total = Array(b, left.is<ir::RoundRows>() ? left.input() : left).widened().sum({-1});
  return where(is_nan(total), total, factor);
}

Value expose_quantized_operands(Rewriter& b, Value node, Runtime runtime) {
  if (!node.is<ir::MatMul>() && !node.is<ir::Linear>() && !node.is<ir::Convolution>()) return {};
  const passes::QuantizedOperands quantized = passes::QuantizedOperands::of(b, node);
  if (!quantized.right) return runtime == Runtime::kOnnxRuntime ? with_float_input(b, node) : Value();
  std::vector<Value> operands = node.inputs();
  operands[1] = quantized.right;
  const bool rounds_rows = node.input(0).is<ir::RoundRows>();
  if (!quantized.obstacle(node).empty()) {
    const Array matmul(b, b.emit(node.op(), operands));
    const bool may_lose_nans = rounds_rows || (!quantized.left && !node.is<ir::Convolution>());
    return may_lose_nans ? matmul * with_nans_of_rows(b, node, 1).cast(node.dtype()) : matmul;
  }

  Value left = passes::in_float32(b, quantized.left);
  Value right = passes::in_float32(b, quantized.right);
  if (rounds_rows) {
    left = b.emit(left.op(), {left.input(0), with_nans_of_rows(b, node, Array(b, left.input(1))), left.input(2)});
  }
  if (runtime == Runtime::kOnnxRuntime) {
    left = as_unsigned(b, left);
    right = without_saturation(b, right);
  }
  if (!ir::is_per_tensor(left)) {
    const Value matmul = with_scales_outside(b, node, left, right);
    return matmul ? b.cast(matmul, node.dtype()) : b.emit(node.op(), operands);
  }
  if (!node.is<ir::Convolution>()) {
    return b.cast(passes::rebuild_matmul(b, node, left, right, [](Array sums) { return sums; }), node.dtype());
  }
  operands = {left, right};
  if (node.inputs().size() > 2) operands.push_back(b.widen(node.input(2)));
  return b.cast(b.emit(node.op(), operands), node.dtype());
}

}  // namespace

std::optional<ScaleLayout> ScaleLayout::of(Value node) {
  ir::Axes varying;
  ir::Axes shared;
  for (int axis = 0; axis < node.rank(); ++axis) {
    const ir::Expr count = ir::block_count(node.inputs(), axis);
    if (count != 1) varying.push_back(axis);
    if (count != node.size(axis)) shared.push_back(axis);
  }
  if (varying.empty()) return ScaleLayout{};
  if (!ir::is_static(node.input(1).shape()) || !ir::is_static(node.input(2).shape())) return std::nullopt;
  if (varying.size() == 1 && std::ranges::count(shared, varying[0]) == 0) return ScaleLayout{varying[0]};
  if (shared.size() != 1 || !node.size(shared[0]).is_constant()) return std::nullopt;
  return ScaleLayout{shared[0],
                     node.size(shared[0]).constant_term() / ir::block_count(node.inputs(), shared[0]).constant_term()};
}

ir::Shape ScaleLayout::shape(Value node) const {
  if (!axis) return {};
  const ir::Expr count = ir::block_count(node.inputs(), *axis);
  return block_size == 0 ? ir::Shape{count} : ir::with_size(node.shape(), *axis, count);
}

Tensor ScaleLayout::lay_out(Value node, const Tensor& parameter, DType dtype) const {
  ir::Builder b;
  const Value given = b.cast(b.input("parameter", ir::type_of(parameter)), dtype);
  const Value result =
      b.broadcast(block_size != 0 ? given : b.reshape(given, ir::Shape(axis ? 1 : 0, parameter.count())), shape(node));
  return reference::evaluate(std::move(b).finish({result}), {&parameter, 1}).front();
}

bool has_native_quantization(Value node, const Options& options) {
  if (!ir::is_quantize_or_dequantize(node.op()) || options.runtime == Runtime::kQonnx) return false;
  const DType integers = integers_of(node);
  const DType floats = node.is<ir::Quantize>() ? node.input().dtype() : node.dtype();
  const std::optional<ScaleLayout> layout = ScaleLayout::of(node);
  if (!layout || !is_byte(integers) || node.input(2).dtype() != integers || floats != DType::kF32) return false;
  if (layout->block_size != 0 && (options.opset < kOpsetOfBlocks || node.is<ir::Quantize>())) return false;
  return options.runtime != Runtime::kTensorRt || (integers == DType::kI8 && node.input(2).number() == 0);
}

bool adds_to_integer_matmul(Value node) {
  return node.is(BinaryKind::kAdd) && node.input().is<ir::MatMul>() && !node.input(1).is<ir::Constant>() &&
         std::ranges::all_of(node.input().inputs(), &Value::is<ir::Dequantize>);
}

Value subtract_negation(Rewriter& b, Value node) {
  return adds_to_integer_matmul(node) ? b.sub(node.input(0), b.unary(UnaryKind::kNeg, node.input(1))) : Value();
}

Value dequantize_in_float32(Rewriter& b, Value node) {
  const bool is_half_dequantize = node.is<ir::Dequantize>() && is_half(node.dtype());
  return is_half_dequantize ? b.cast(passes::in_float32(b, node), node.dtype()) : Value();
}

std::vector<passes::Rule> quantized_matmul_rules(const Options& options) {
  std::vector<passes::Rule> rules = {
      [runtime = options.runtime](Rewriter& b, Value node) { return expose_quantized_operands(b, node, runtime); }};
  if (options.runtime == Runtime::kOnnxRuntime) rules.emplace_back(unsigned_activation);
  return rules;
}

}  // namespace lowbeam::onnx
