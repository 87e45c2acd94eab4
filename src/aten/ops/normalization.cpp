#include "aten/dims.h"
#include "aten/ops/families.h"
#include "aten/ops/formulas.h"

namespace lowbeam::aten {
namespace {

using Parameter = std::optional<Value>;

/// `x` with the normalised axes merged into one.
Value as_rows(Builder& b, Value x, const Shape& normalized) {
  if (std::ssize(normalized) > x.rank()) {
    fail("it cannot normalise {} over {}", ir::shape_str(x.shape()), ir::shape_str(normalized));
  }
  return b.reshape(x,
                   ir::joined(ir::leading(x.shape(), static_cast<int>(normalized.size())), {sym::product(normalized)}));
}

Value normalize(Builder& b, ir::Norm norm, Value x, const Shape& normalized, Parameter scale, Parameter bias) {
  // A half-precision input may come with float32 parameters, whose precision must be kept.
  const bool is_mixed = (scale && scale->dtype() != x.dtype()) || (bias && bias->dtype() != x.dtype());
  const Value rows = as_rows(b, is_mixed ? b.widen(x) : x, normalized);
  const auto as_row = [&](Value parameter) { return b.reshape(b.cast(parameter, rows.dtype()), {rows.size(-1)}); };
  std::vector<Value> inputs = {rows};
  if (scale || bias) inputs.push_back(scale ? as_row(*scale) : b.constant({rows.dtype(), 1}, {rows.size(-1)}));
  if (bias) inputs.push_back(as_row(*bias));
  return b.reshape(b.cast(b.emit(norm, inputs), x.dtype()), x.shape());
}

/// The mean and the reciprocal standard deviation.
List statistics(Builder& b, Value x, const Shape& normalized, double epsilon, DType dtype) {
  const Value rows = as_rows(b, b.widen(x), normalized);
  const Axes last = {rows.rank() - 1};
  const Value mean = b.mean(rows, last);
  const Value centered = b.sub(rows, b.broadcast(mean, rows.shape()));
  const Value factor = b.unary(UnaryKind::kRsqrt, b.add(b.mean(b.mul(centered, centered), last), epsilon));
  const Shape shape = ir::joined(ir::leading(rows.shape(), 1), Shape(normalized.size(), 1));
  return {b.reshape(b.cast(mean, dtype), shape), b.reshape(b.cast(factor, dtype), shape)};
}

Value rms_norm(Builder& b, Value x, const Shape& normalized, Parameter scale, std::optional<double> epsilon) {
  const double machine_epsilon = x.dtype() == DType::kF64 ? 0x1p-52 : 0x1p-23;
  return normalize(b, {false, epsilon.value_or(machine_epsilon)}, x, normalized, scale, std::nullopt);
}

Value softmax(Builder& b, Value x, int64_t dim) {
  if (x.rank() == 0) return b.reshape(softmax(b, b.reshape(x, {1}), dim), {});
  const Axes order = moving_order(x.rank(), axis_of(dim, x.rank()), x.rank() - 1);
  return b.permute(b.emit(ir::Softmax{}, {b.permute(x, order)}), ir::inverse_of(order));
}

Value log_of_softmax(Builder& b, Value x, int64_t dim) {
  return log_softmax(Array(b, x).widened(), axes_of(std::array{dim}, x.rank())).cast(x.dtype());
}

}  // namespace

void define_normalization(Operators& ops) {
  ops.define(
      "layer_norm(input, normalized_shape, weight=None, bias=None, eps=1e-05, cudnn_enable=True)",
      [](Builder& b, Value x, const Shape& normalized, Parameter scale, Parameter bias, double epsilon, Ignored) {
        return normalize(b, {true, epsilon}, x, normalized, scale, bias);
      });
  ops.define("native_layer_norm(input, normalized_shape, weight, bias, eps)",
             [](Builder& b, Value x, const Shape& normalized, Parameter scale, Parameter bias, double epsilon) {
               List results = statistics(b, x, normalized, epsilon, scale.value_or(bias.value_or(x)).dtype());
               results.insert(results.begin(), normalize(b, {true, epsilon}, x, normalized, scale, bias));
               return results;
             });
  const auto rms = [](Builder& b, Value x, const Shape& normalized, Parameter scale, std::optional<double> epsilon) {
    return rms_norm(b, x, normalized, scale, epsilon);
  };
  ops.define("rms_norm(input, normalized_shape, weight=None, eps=None)", rms);
  ops.define("_fused_rms_norm(input, normalized_shape, weight, eps)", rms);

  for (const auto function : {softmax, log_of_softmax}) {
    const std::string_view name = function == softmax ? "softmax" : "log_softmax";
    ops.define(fmt::format("{0}.int | special_{0} (self, dim, dtype=None)", name),
               [=](Builder& b, Value x, int64_t dim, MaybeDType dtype) {
                 return function(b, b.cast(x, dtype.value_or(x.dtype())), dim);
               });
    ops.define(fmt::format("_{}(self, dim, half_to_float)", name), [=](Builder& b, Value x, int64_t dim, bool widens) {
      return function(b, widens ? b.widen(x) : x, dim);
    });
  }
  ops.define("_safe_softmax(self, dim, dtype=None)", [](Builder& b, Array self, int64_t dim, MaybeDType dtype) {
    const Array x = self.cast(dtype.value_or(self.dtype()));
    const Array has_unmasked = (~(x == -kInfinity)).max(axes_of(std::array{dim}, x.rank()));
    return where(has_unmasked, x.sibling(softmax(b, x, dim)), 0);
  });
}

}  // namespace lowbeam::aten
