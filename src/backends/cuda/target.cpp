#include "backends/cuda/target.h"

#include <array>
#include <cmath>

#include "passes/lower/channels_last.h"
#include "passes/lower/float8_weights.h"
#include "passes/lower/row_forms.h"
#include "passes/raise/rotate_half.h"

namespace lowbeam::cuda {
namespace {

using ir::Value;

bool fits_cudnn(const ir::Attention& op, Value node) {
  const auto is_head_width = [](ir::Expr size) {
    return size.is_constant() && size.constant_term() % 8 == 0 && size != 0 && size.constant_term() <= 256;
  };
  if (!is_half(node.dtype()) || !is_head_width(node.size(-1)) || !is_head_width(node.input().size(-1))) return false;
  if (node.inputs().size() < 4) return true;
  if (node.input(3).dtype() != DType::kBool) return compute_type(node.input(3).dtype()) == DType::kF32;
  // The mask becomes a bias, so adding the hidden score to a score must be the same as replacing the score with it.
  const double as_bias = Scalar(node.dtype(), op.hidden_score).to_double();
  return op.hidden_score <= ir::Attention::kHiddenBelow && std::isinf(as_bias) == std::isinf(op.hidden_score);
}

bool is_legal(Value node, Libraries libraries) {
  const bool has_all = libraries == Libraries::kAll;
  if (node.is<ir::MatMul>()) {
    return libraries != Libraries::kNone && is_float(node.dtype()) && !is_float8(node.input(1).dtype());
  }
  if (node.is<ir::Linear>()) return has_all && compute_type(node.dtype()) == DType::kF32;
  if (node.is<ir::Attention>() && node.size(-2) == 1) return compute_type(node.dtype()) == DType::kF32;
  if (const auto* attention = node.as<ir::Attention>()) return has_all && fits_cudnn(*attention, node);
  if (node.is<ir::PatchMatMul>()) return has_all && node.rank() <= 5;
  if (node.is<ir::Norm>()) return node.inputs().size() == 1;
  if (ir::is_vision(node.op()) || ir::is_linalg(node.op())) return false;
  return passes::has_row_form(node) && !node.is<ir::Convolution>() && !node.is<ir::Pool>() &&
         !node.is<ir::GroupedMatMul>() && !ir::is_quantization(node.op()) && !ir::is_for_decoders(node.op());
}

passes::Target target_with(Libraries libraries) {
  return {.name = "cuda",
          .is_legal = [libraries](Value node) { return is_legal(node, libraries); },
          .lowerings = {passes::in_compute_type, passes::reduce_rows, passes::multiply_and_sum},
          .adjustments = {passes::convolve_channels_last(/*is_rounded=*/true), passes::stay_channels_last,
                          passes::raise_rotate_half, passes::look_up_float8},
          .is_engine = true};
}

}  // namespace

const passes::Target& target(Libraries libraries) {
  static const std::array targets = {target_with(Libraries::kAll), target_with(Libraries::kPlainMatMuls),
                                     target_with(Libraries::kNone)};
  return targets.at(static_cast<size_t>(libraries));
}

}  // namespace lowbeam::cuda
