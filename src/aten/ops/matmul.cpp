#include <numeric>
#include "aten/ops/arithmetic.h"
#include "aten/ops/families.h"
#include "aten/promotion.h"

#include "aten/dims.h"

namespace lowbeam::aten {
namespace {

/// A matmul whose result has `dtype`.
Value matmul_in(Builder& b, Value x, Value y, DType dtype) { return ir::matmul({b, x}, {b, y}, dtype); }

Value matmul(Builder& b, Value x, Value y) { return matmul_in(b, x, y, x.dtype()); }

/// beta * addend + alpha * (x @ y), rounded once.
Value addmm(Builder& b, Value addend, Value x, Value y, double beta, double alpha) {
  if (beta == 1 && alpha == 1 && y.rank() == 2 && x.rank() > 0 && x.size(-1) == y.size(0) && is_float(x.dtype()) &&
      addend.type() == ir::Type{x.dtype(), {y.size(1)}}) {
    return b.emit(ir::Linear{}, {x, y, addend});
  }
  Value sum = b.mul(matmul_in(b, x, y, compute_type(x.dtype())), alpha);
  // With a beta of 0 the addend is not read, so its NaNs do not spread.
  if (beta != 0) sum = b.add(sum, broadcast_to(b, b.mul(b.cast(addend, sum.dtype()), beta), sum.shape()));
  return b.cast(sum, x.dtype());
}

/// If `x` is a matrix, `ends` splits its rows into a group for each matrix of `weights`. Otherwise this is a batched
/// matmul.
Array grouped_matmul(Array x, Array weights, const MaybeArray& ends) {
  if (weights.rank() != 3 || (x.rank() == 2) != ends.has_value()) {
    fail("it takes a matrix, a stack of matrices and offsets, or two stacks");
  }
  if (!ends) return ir::matmul(x, weights);
  Builder& b = x.builder();
  return {b, b.emit(ir::GroupedMatMul{}, {conform(b, x, {x.size(0), weights.size(1)}), weights,
                                          conform(b, ends->cast(DType::kI64), {weights.size(0)})})};
}

/// The matmul of float8. Each operand has one scale, or one for each of its rows or columns in the result.
Array scaled_matmul(Array x, Array y, Array x_scale, Array y_scale, MaybeArray bias, MaybeArray divisor, DType dtype) {
  if (x_scale.at_least(2).size(1) != 1 || y_scale.at_least(2).size(0) != 1) fail("scales for blocks are not supported");
  Array result = ir::matmul(x.widened(), y.widened()) * x_scale * y_scale;
  if (bias) result = result + bias->cast(result.dtype());
  return (divisor && is_float8(dtype) ? result / *divisor : result).cast(dtype);
}

}  // namespace

void define_matmul(Operators& ops) {
  ops.define("matmul | linalg_matmul (self, other)", [](Builder& b, Value x, Value y) { return matmul(b, x, y); });
  ops.define("mm | bmm (self, mat2)", [](Builder& b, Value x, Value y) { return matmul(b, x, y); });
  ops.define("mv(self, vec)", [](Builder& b, Value x, Value y) { return matmul(b, x, y); });
  ops.define("vdot(self, other)", [](Builder& b, Value x, Value y) { return matmul(b, x, y); });
  ops.define("dot(self, tensor)", [](Builder& b, Value x, Value y) { return matmul(b, x, y); });

  const auto with_addend = [](Builder& b, Value addend, Value x, Value y, double beta, double alpha) {
    return addmm(b, addend, x, y, beta, alpha);
  };
  ops.define("addmm(self, mat1, mat2, beta=1, alpha=1)", with_addend);
  ops.define("baddbmm(self, batch1, batch2, beta=1, alpha=1)", with_addend);

  ops.define("addmv(self, mat, vec, beta=1, alpha=1)", with_addend);
  ops.define("addbmm(self, batch1, batch2, beta=1, alpha=1)",
             [](Builder& b, Value addend, Array x, Array y, double beta, double alpha) {
               return addmm(b, addend, x.transpose(0, 1).merge(1, 2), y.merge(0, 2), beta, alpha);
             });
  ops.define("addr(self, vec1, vec2, beta=1, alpha=1)", Promotion::kCommon,
             [](Array addend, Array x, Array y, double beta, double alpha) {
               const Array outer = times(times(x.unsqueeze(1), y), y.filled(alpha));
               return beta == 0 ? outer : plus(outer, times(addend, addend.filled(beta)));
             });
  ops.define("linear(input, weight, bias=None)", [](Builder& b, Value x, Value weight, std::optional<Value> bias) {
    if (weight.rank() == 2) weight = b.transpose(weight);
    return bias ? addmm(b, *bias, x, weight, 1, 1) : matmul(b, x, weight);
  });
  ops.define("outer | ger (self, vec2)", [](Builder& b, Value x, Value y) {
    const BinaryKind kind = result_type({x, y}) == DType::kBool ? BinaryKind::kAnd : BinaryKind::kMul;
    return combine(b, kind, b.reshape(x, ir::joined(x.shape(), {1})), y);
  });
  ops.define("linalg_multi_dot(tensors)", [](const Arrays& matrices) {
    if (matrices.empty()) fail("it needs at least one tensor");
    return std::accumulate(matrices.begin() + 1, matrices.end(), matrices[0],
                           [](Array x, Array y) { return ir::matmul(x, y); });
  });
  ops.define("_int_mm(self, mat2)",
             [](Array x, Array y) { return ir::matmul(x.cast(DType::kI32), y.cast(DType::kI32)); });
  ops.define(
      "_scaled_mm(self, mat2, scale_a, scale_b, bias=None, scale_result=None, out_dtype=None, use_fast_accum=False)",
      [](Array x, Array y, Array x_scale, Array y_scale, MaybeArray bias, MaybeArray divisor, MaybeDType dtype,
         Ignored) { return scaled_matmul(x, y, x_scale, y_scale, bias, divisor, dtype.value_or(x.dtype())); });
  ops.define(
      "_scaled_mm_v2(self, mat2, scale_a, recipe_a, swizzle_a, scale_b, recipe_b, swizzle_b, bias, out_dtype, "
      "contraction_dim=[], use_fast_accum=False)",
      [](Array x, Array y, const Arrays& x_scales, const Dims& x_recipes, Ignored, const Arrays& y_scales,
         const Dims& y_recipes, Ignored, MaybeArray bias, MaybeDType dtype, const Dims& contracted, Ignored) {
        constexpr int64_t kRowWise = 1;
        if (std::max(x_recipes.at(0), y_recipes.at(0)) > kRowWise) fail("scales for blocks are not supported");
        if (!contracted.empty() && contracted != Dims{1, 0}) fail("its argument 'contraction_dim' is not supported");
        return scaled_matmul(x, y, x_scales.at(0), y_scales.at(0), bias, {}, dtype.value_or(x.dtype()));
      });
  ops.define("_grouped_mm(self, mat2, offs=None, bias=None, out_dtype=None)",
             [](Array x, Array weights, MaybeArray ends, MaybeArray bias, MaybeDType dtype) {
               if (bias) fail("a bias is not supported");
               return grouped_matmul(x, weights, ends).cast(dtype.value_or(x.dtype()));
             });
  // Hugging Face's mixtures of experts export this where PyTorch has no kernel for `_grouped_mm`.
  ops.define("transformers.grouped_mm_fallback.default(input, weight, offs)",
             [](Array x, Array weights, Array ends) { return grouped_matmul(x, weights, ends); });
}

}  // namespace lowbeam::aten
