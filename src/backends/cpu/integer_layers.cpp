#include "backends/cpu/integer_layers.h"

#include "backends/cpu/kernels/quantized_gemm.h"
#include "backends/cpu/steps/winograd_choice.h"
#include "ir/quantization.h"
#include "passes/quantize/dequantized.h"

namespace lowbeam::cpu {
namespace {

using ir::Array;
using ir::Value;
using passes::Rewriter;

/// Why the kernels cannot even dequantize these weights on the fly; empty if they can.
std::string_view obstacle_to_dequantizing(Value right) {
  for (int axis = 0; axis < right.rank(); ++axis) {
    const ir::Expr count = ir::block_count(right.inputs(), axis);
    if (count == 1) continue;
    if (axis != right.rank() - 2 && count != right.size(axis)) return "its weight's columns share scales in groups";
    if (axis == right.rank() - 2 &&
        (!count.is_constant() || sym::mod(right.size(axis), count * IntegerPanels::kGranule) != 0)) {
      return "its weight's groups are not a multiple of 8 long";
    }
  }
  return "";
}

Value as_fused_operand(Rewriter& b, Value dequantized, Value scale) {
  ir::Dequantize op = *dequantized.as<ir::Dequantize>();
  op.dtype = DType::kF32;
  op.is_fused_operand = true;
  return b.emit(op, {dequantized.input(0), scale, dequantized.input(2)});
}

Value unscaled(Rewriter& b, Value dequantized) {
  return as_fused_operand(b, dequantized, b.constant({DType::kF32, 1}, ir::Shape(dequantized.rank(), 1)));
}

/// Handles a convolution whose input is `fake_quantize_if_finite`: its step multiplies integers for the images that
/// could be quantized, and floats for the others. Returns null if this does not apply.
Value absorb_rounded_images(Rewriter& b, Value node) {
  const Value input = node.input();
  const Value choice = input.is<ir::Permute>() ? input.input() : input;
  if (!node.is<ir::PatchMatMul>() || !ir::is_fake_quantize_if_finite(choice)) return {};
  if (choice != input && input.as<ir::Permute>()->order.front() != 0) return {};
  const auto moved = [&](Value part) { return Array(b, choice == input ? part : b.emit(input.op(), {part})); };
  const Value of_integers = b.emit(node.op(), {moved(choice.input(1)), node.input(1)});
  const passes::QuantizedOperands operands = passes::QuantizedOperands::of(b, of_integers);
  if (!operands.obstacle(of_integers).empty()) return {};

  const Array is_rounded = moved(choice.input(0).input());
  const Array scale = where(is_rounded, Array(b, operands.left.input(1)).cast(DType::kF32), 1);
  const Array left = where(is_rounded, Array(b, unscaled(b, operands.left)), moved(b.widen(choice.input(2))));
  return passes::rebuild_matmul(b, node, left, as_fused_operand(b, operands.right, operands.right.input(1)),
                                [&](Array sums) { return sums * scale; });
}

static_assert(ir::kByteBlock == IntegerRows::kByteBlock && ir::kNibbleBlock == IntegerRows::kNibbleBlock);

/// Whether the left operand is quantized in blocks, and a kernel multiplies those by these weights.
bool has_block_kernel(Value node, Value right) {
  const auto* rows = node.input().as<ir::RoundRows>();
  if (rows == nullptr || (!node.is<ir::MatMul>() && !node.is<ir::Linear>())) return false;
  if (!obstacle_to_dequantizing(right).empty()) return false;
  if (*rows == ir::kRoundForNibbles) return ir::has_nibble_groups(right);
  const ir::Expr groups = ir::block_count(right.inputs(), right.rank() - 2);
  return *rows == ir::kRoundForBytes && right.input().dtype() == DType::kI8 && !ir::reads_nibbles(right) &&
         right.input(2).number() == 0 && (groups == 1 || sym::mod(right.size(-2), groups * ir::kByteBlock) == 0);
}

/// Returns the matmul's replacement, which may be null, and the reason if it does not multiply integers.
std::pair<Value, std::string_view> absorb(Rewriter& b, Value node, const Kernels& kernels) {
  if (node.is<ir::PatchMatMul>() && node.as<ir::PatchMatMul>()->groups > 1) {
    return {{}, "grouped convolutions have float kernels only"};
  }
  const Value given = passes::as_dequantized(b, node.input(1));
  const bool may_choose = given && given.as<ir::Dequantize>()->may_be_widened;
  if (may_choose && node.is<ir::PatchMatMul>() &&
      choose_winograd(node, kernels.panel_width).speed > std::max(kernels.quantized.speed, 1.0)) {
    return {{}, "Winograd's method in floats is faster on this processor"};
  }
  const bool are_integers_slow = may_choose && kernels.quantized.speed < 1;
  if (const Value replacement = are_integers_slow ? Value() : absorb_rounded_images(b, node)) return {replacement, ""};
  const passes::QuantizedOperands operands = passes::QuantizedOperands::of(b, node);
  std::string_view reason = operands.obstacle(node);
  const auto [left, right] = operands;
  if (!right) return {{}, reason};
  if (has_block_kernel(node, right)) reason = "";
  if (reason.empty() && node.is<ir::GroupedMatMul>()) reason = "a mixture of experts takes float inputs only";
  if (reason.empty() && are_integers_slow) reason = "floats are faster on this processor";

  const Value weights = as_fused_operand(b, right, right.input(1));
  if (reason.empty() && node.input().is<ir::RoundRows>()) {
    ir::RoundRows op = *node.input().as<ir::RoundRows>();
    op.is_fused_operand = true;
    const Value rows = b.emit(op, {b.widen(node.input().input())});
    return {passes::rebuild_matmul(b, node, rows, weights, [](Array sums) { return sums; }), ""};
  }
  if (reason.empty()) {
    const Array scale = Array(b, left.input(1)).cast(DType::kF32);
    return {passes::rebuild_matmul(b, node, unscaled(b, left), weights, [&](Array sums) { return sums * scale; }), ""};
  }
  if (const std::string_view obstacle = obstacle_to_dequantizing(right); !obstacle.empty()) return {{}, obstacle};
  if (!ir::weight_beneath(right.input())) return {{}, reason};
  return {passes::rebuild_matmul(b, node, b.widen(node.input(0)), weights, [](Array sums) { return sums; }), reason};
}

}  // namespace

passes::Rule fuse_quantized_operands(std::vector<passes::Layer>* log) {
  return [log](Rewriter& b, Value node) -> Value {
    if (log != nullptr && node.is<ir::Attention>())
      log->push_back({node.origin(), "float", "attention has float kernels only"});
    if (!ir::is_matmul(node.op())) return {};
    const auto [replacement, reason] = absorb(b, node, Kernels::select(/*for_integers=*/true));
    if (log != nullptr) {
      Value matmul = replacement;
      while (matmul && !ir::is_matmul(matmul.op())) matmul = matmul.input();
      log->push_back({node.origin(), matmul ? arithmetic_of(matmul) : "float", reason});
    }
    return replacement ? b.cast(replacement, node.dtype()) : Value();
  };
}

bool reads_nibble_blocks(Value matmul) {
  const auto* rows = matmul.input().as<ir::RoundRows>();
  return rows != nullptr && rows->is_fused_operand && rows->block == ir::kNibbleBlock;
}

std::string_view arithmetic_of(Value matmul) {
  if (!ir::is_fused_operand(matmul.input(1))) return "float";
  if (reads_nibble_blocks(matmul)) return "int4";
  if (ir::is_fused_operand(matmul.input(0))) return "int8";
  return ir::reads_nibbles(matmul.input(1)) ? "int4-weights" : "int8-weights";
}

}  // namespace lowbeam::cpu
