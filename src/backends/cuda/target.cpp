#include "backends/cuda/target.h"

#include <array>

#include "ir/quantization.h"
#include "passes/lower/channels_last.h"
#include "passes/lower/float8_weights.h"
#include "passes/lower/row_forms.h"
#include "passes/quantize/dequantized.h"
#include "passes/raise/rotate_half.h"

namespace lowbeam::cuda {
namespace {

using ir::Value;

/// The attention kernels keep a head in registers and in shared memory.
bool has_narrow_heads(Value attention) {
  const auto is_narrow = [](ir::Expr size) { return size.is_constant() && size != 0 && size.constant_term() <= 256; };
  return compute_type(attention.dtype()) == DType::kF32 && is_narrow(attention.size(-1)) &&
         is_narrow(attention.input().size(-1));
}

bool is_legal(Value node, Libraries libraries) {
  const bool has_all = libraries == Libraries::kAll;
  if (node.is<ir::MatMul>()) {
    return libraries != Libraries::kNone && is_float(node.dtype()) && !is_float8(node.input(1).dtype());
  }
  if (node.is<ir::Linear>()) return has_all && compute_type(node.dtype()) == DType::kF32;
  if (node.is<ir::Attention>()) return has_narrow_heads(node) && (is_half(node.dtype()) || node.size(-2) == 1);
  if (node.is<ir::PagedAttention>()) return has_narrow_heads(node);
  if (node.is<ir::WriteCache>()) return true;
  if (node.is<ir::PatchMatMul>()) return is_depthwise(node) || (has_all && node.rank() <= 5);
  if (node.is<ir::GroupedMatMul>()) return has_thin_depth(node.input(1));
  if (ir::is_quantization(node.op())) return ir::is_fused_operand(node);
  if (node.is<ir::Norm>()) return node.inputs().size() == 1;
  if (ir::is_vision(node.op()) || ir::is_linalg(node.op())) return false;
  return passes::has_row_form(node) && !node.is<ir::Convolution>() && !node.is<ir::Pool>() &&
         !node.is<ir::CausalAttention>();
}

// A convolution whose windows tile the image is a matmul of its patches. cuDNN would pad channels that are as few as an
// image's, and needs them last.
Value multiply_tiles(passes::Rewriter& b, Value node) {
  const auto* op = node.as<ir::Convolution>();
  if (op == nullptr || op->groups != 1 || !ir::is_static(node.input(1).shape())) return {};
  const ir::Array filters(b, node.input(1));
  if (compute_type(node.dtype()) != DType::kF32 || filters.size(1).constant_term() >= 8 || filters.count() == 0)
    return {};
  const int spatial = node.rank() - 2;
  const ir::Sliding& window = op->window;
  for (int axis = 0; axis < spatial; ++axis) {
    if (filters.size(axis + 2) != window.stride[axis] || window.dilation[axis] != 1) return {};
    if (window.before[axis] != 0 || window.after[axis] != 0) return {};
  }
  ir::Array image(b, node.input(0));
  for (int axis = 0; axis < spatial; ++axis) {  // [N, counts..., C, window..., the axes still to do]
    const int place = 2 * axis + 2;
    const ir::Expr count = node.size(axis + 2);
    image = image.slice(place, 0, count * window.stride[axis])
                .regroup(place, 1, {count, window.stride[axis]})
                .move_axis(place, axis + 1);
  }
  std::vector<Value> operands = {image.merge(spatial + 1, spatial + 1), filters.merge(1, spatial + 1).transpose()};
  if (node.inputs().size() == 2) return ir::Array(b, b.matmul(operands[0], operands[1])).move_axis(-1, 1);
  operands.push_back(node.input(2));
  return ir::Array(b, b.emit(ir::Linear{}, operands)).move_axis(-1, 1);
}

// Marks the `Dequantize` of a matmul's weight as a fused operand, so that the matmul reads the integers.
Value read_integers(passes::Rewriter& b, Value node) {
  const bool has_one_matrix = (node.is<ir::MatMul>() || node.is<ir::Linear>()) && node.input(1).rank() == 2;
  if ((!has_one_matrix && !node.is<ir::GroupedMatMul>()) || !has_thin_depth(node.input(1))) return {};
  const Value right = passes::as_dequantized(b, node.input(1));
  if (!right || !ir::weight_beneath(right.input())) return {};
  for (int axis = 0; axis < right.rank(); ++axis) {
    const ir::Expr blocks = ir::block_count(right.inputs(), axis);
    const bool fits = axis == right.rank() - 2 ? sym::mod(right.size(axis), 16 * blocks) == 0
                                               : blocks == 1 || blocks == right.size(axis);
    if (!fits) return {};
  }
  ir::Dequantize op = *right.as<ir::Dequantize>();
  op.is_fused_operand = true;
  std::vector<Value> inputs = node.inputs();
  inputs[1] = b.emit(op, right.inputs());
  return b.emit(node.op(), inputs);
}

passes::Target target_with(Libraries libraries) {
  return {.name = "cuda",
          .is_legal = [libraries](Value node) { return is_legal(node, libraries); },
          .lowerings = {passes::in_compute_type, passes::reduce_rows, passes::multiply_and_sum},
          .adjustments = {multiply_tiles, passes::convolve_channels_last(/*is_rounded=*/true),
                          passes::stay_channels_last, passes::raise_rotate_half, passes::look_up_float8},
          .absorptions = {read_integers},
          .is_engine = true,
          .joins_projections = true};
}

}  // namespace

bool is_depthwise(Value node) {
  const int groups = node.as<ir::PatchMatMul>()->groups;
  return groups > 1 && node.size(-1) == groups && node.input().size(-1) == groups && node.input(1).size(0) == 1;
}

bool has_thin_depth(Value right) {
  const ir::Expr depth = right.size(-2);
  return compute_type(right.dtype()) == DType::kF32 && !is_float8(right.dtype()) && depth.is_constant() && depth != 0 &&
         depth.constant_term() % 16 == 0 && depth.constant_term() < INT32_MAX / 2 &&
         (right.rank() == 2 || right.size(0).range().min > 0);
}

const passes::Target& target(Libraries libraries) {
  static const std::array targets = {target_with(Libraries::kAll), target_with(Libraries::kPlainMatMuls),
                                     target_with(Libraries::kNone)};
  return targets.at(static_cast<size_t>(libraries));
}

}  // namespace lowbeam::cuda
