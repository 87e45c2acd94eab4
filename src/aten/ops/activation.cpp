#include "aten/dims.h"
#include "aten/ops/families.h"
#include "aten/ops/formulas.h"

namespace lowbeam::aten {
namespace {

using enum BinaryKind;
using enum UnaryKind;

/// Computes in at least float32, and rounds once, as PyTorch's kernels do.
Value rounded_once(Builder& b, Value x, const auto& formula) { return b.cast(formula(b.widen(x)), x.dtype()); }

Value clamped(Builder& b, Value x, double low, double high) {
  const Value floored = b.binary(kMax, x, b.constant_like(x, low));
  return b.binary(kMin, floored, b.constant_like(x, high));
}

Value exceeds(Builder& b, Value x, double bound) { return b.binary(kLess, b.constant_like(x, bound), x); }

Value hard_sigmoid(Builder& b, Value x) {
  const Value ramp = clamped(b, b.add(x, 3.0), 0, 6);
  return b.div(ramp, b.constant_like(x, 6));
}

Value softplus(Builder& b, Value x) { return b.unary(kLog1p, b.unary(kExp, x)); }

Array elu(Array x, double alpha, double input_scale) { return where(x > 0, x, alpha * expm1(x * input_scale)); }

/// The activations that shrink or drop part of their range.
void define_shrinking(Operators& ops) {
  using enum Promotion;
  ops.define("celu(self, alpha=1)", kWiden, [](Array x, double alpha) { return elu(x, alpha, 1 / alpha); });
  ops.define("selu(self)", kWiden, [](Array x) { return 1.0507009873554805 * elu(x, 1.6732632423543772, 1); });
  ops.define("log_sigmoid | log_sigmoid_forward (self)", kWiden, [](Array x) { return log_sigmoid(x); });
  ops.define("hardshrink(self, lambd=0.5)", [](Array x, double bound) { return where(abs(x) <= bound, 0, x); });
  ops.define("softshrink(self, lambd=0.5)", kWiden, [](Array x, double bound) { return x - clamp(x, -bound, bound); });
  ops.define("threshold(self, threshold, value)",
             [](Array x, double bound, double value) { return where(x <= bound, value, x); });
  ops.define("_prelu_kernel(self, weight)", [](Array x, Array slope) { return where(x > 0, x, x * slope); });
  ops.define("prelu(self, weight)", [](Array x, Array slope) {
    return where(x > 0, x, x * (x.rank() < 2 ? slope.reshape({}) : slope.flatten().with_trailing_axes(x.rank() - 2)));
  });
  ops.define("rrelu(self, lower=0.125, upper=0.3333333333333333, training=False, generator=None)", kWiden,
             [](Array x, double lower, double upper, bool trains, Ignored) {
               if (trains) fail("it is in training mode; call model.eval() before exporting");
               return where(x > 0, x, x * ((lower + upper) / 2));
             });
  ops.define("native_dropout(input, p, train)", [](Array x, double p, std::optional<bool> trains) {
    if (trains.value_or(true) && p != 0) fail("dropout is active; call model.eval() before exporting");
    return Arrays{x, x.cast(DType::kBool).filled(1)};
  });
}

}  // namespace

void define_activation(Operators& ops) {
  define_shrinking(ops);
  ops.define("relu(self)", [](Builder& b, Value x) { return b.binary(kMax, x, b.constant_like(x, 0)); });
  ops.define("relu6(self)", [](Builder& b, Value x) { return clamped(b, x, 0, 6); });
  ops.define("hardtanh(self, min_val=-1, max_val=1)",
             [](Builder& b, Value x, double low, double high) { return clamped(b, x, low, high); });

  ops.define("gelu(self, approximate='none')", [](Builder& b, Value x, const std::string& approximation) {
    if (approximation != "none" && approximation != "tanh") fail("its approximation must be 'none' or 'tanh'");
    return b.emit(ir::Gelu{approximation == "tanh"}, {x});
  });
  ops.define("silu(self)", [](Builder& b, Value self) {
    return rounded_once(b, self, [&](Value x) { return b.mul(x, b.unary(kSigmoid, x)); });
  });
  ops.define("mish(self)", [](Builder& b, Value self) {
    return rounded_once(b, self, [&](Value x) { return b.mul(x, b.unary(kTanh, softplus(b, x))); });
  });
  ops.define("hardsigmoid(self)",
             [](Builder& b, Value self) { return rounded_once(b, self, [&](Value x) { return hard_sigmoid(b, x); }); });
  ops.define("hardswish(self)", [](Builder& b, Value self) {
    return rounded_once(b, self, [&](Value x) { return b.mul(x, hard_sigmoid(b, x)); });
  });
  ops.define("leaky_relu(self, negative_slope=0.01)", [](Builder& b, Value self, double slope) {
    return rounded_once(b, self, [&](Value x) { return b.emit(ir::Select{}, {exceeds(b, x, 0), x, b.mul(x, slope)}); });
  });
  ops.define("elu(self, alpha=1, scale=1, input_scale=1)",
             [](Builder& b, Value self, double alpha, double scale, double input_scale) {
               return rounded_once(b, self, [&](Value x) {
                 const Value below = b.mul(b.unary(kExpm1, b.mul(x, input_scale)), alpha * scale);
                 return b.emit(ir::Select{}, {exceeds(b, x, 0), b.mul(x, scale), below});
               });
             });
  ops.define("softplus(self, beta=1, threshold=20)", [](Builder& b, Value self, double beta, double threshold) {
    return rounded_once(b, self, [&](Value x) {
      const Value scaled = b.mul(x, beta);
      return b.emit(ir::Select{}, {exceeds(b, scaled, threshold), x, b.mul(softplus(b, scaled), 1 / beta)});
    });
  });
  ops.define("glu(self, dim=-1)", [](Builder& b, Value self, int64_t dim) {
    if (self.rank() == 0) fail("it takes a tensor with an axis");
    const int axis = axis_of(dim, self.rank());
    const Expr half = sym::floor_div(self.size(axis), 2);
    require_equal(b, self.size(axis), 2 * half);
    return rounded_once(b, self, [&](Value x) {
      const Value gate = b.unary(kSigmoid, b.slice(x, axis, half, half));
      return b.mul(b.slice(x, axis, 0, half), gate);
    });
  });

  ops.define_view("dropout | feature_dropout | alpha_dropout | feature_alpha_dropout (input, p, train)",
                  [](Builder& /*b*/, Value x, double p, bool train) {
                    if (train && p != 0) fail("dropout is active; call model.eval() before exporting");
                    return x;
                  });
}

}  // namespace lowbeam::aten
