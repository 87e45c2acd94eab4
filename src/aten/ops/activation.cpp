#include "aten/ops/families.h"
#include "aten/shapes.h"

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

}  // namespace

void define_activation(Operators& ops) {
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

  ops.define_view("dropout | feature_dropout | alpha_dropout (input, p, train)",
                  [](Builder& /*b*/, Value x, double p, bool train) {
                    if (train && p != 0) fail("dropout is active; call model.eval() before exporting");
                    return x;
                  });
}

}  // namespace lowbeam::aten
