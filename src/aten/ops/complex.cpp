// The operators that mix the two parts of a complex number, or convert between it and its parts.
#include "aten/ops/contraction.h"
#include "aten/ops/families.h"
#include "aten/ops/formulas.h"

namespace lowbeam::aten {
namespace {

/// Casts both operands to their common float dtype.
std::pair<Complex, Complex> promoted(const Complex& x, const Complex& y) {
  const auto operand = [](const Complex& z) {
    Operand real = z.re;
    real.is_number = z.is_number;
    return real;
  };
  const DType dtype = float_type(result_type({operand(x), operand(y)}));
  const auto cast = [&](Array part) { return part.cast(dtype); };
  return {each_part(x, cast), each_part(y, cast)};
}

Complex product(const Complex& first, const Complex& second) {
  const auto [x, y] = promoted(first, second);
  if (is_real(y)) return {x.re * y.re, x.im * y.re};
  return is_real(x) ? Complex{x.re * y.re, x.re * y.im} : x * y;
}

Complex quotient(const Complex& first, const Complex& second) {
  const auto [x, y] = promoted(first, second);
  if (is_real(y)) return {x.re / y.re, x.im / y.re};
  const Array length = hypot(y.re, y.im);
  const Complex rotated = x * Complex{y.re / length, -y.im / length};
  return {rotated.re / length, rotated.im / length};
}

Complex logarithm(const Complex& z) { return {log(hypot(z.re, z.im)), atan2(z.im, z.re)}; }

Complex complex_power(const Complex& base, const Complex& exponent) {
  if (is_real(exponent) && exponent.re.value().number() == 2) return base * base;
  const Complex w = product(logarithm(promoted(base, exponent).first), exponent);
  const Array is_zero = (base.re == 0) & (base.im == 0);
  const Array is_one = (exponent.re == 0) & (exponent.im == 0);
  const Complex result = from_polar(exp(w.re), w.im);
  return {where(is_one, 1, where(is_zero, 0, result.re)), where(is_one | is_zero, 0, result.im)};
}

void define_parts(Operators& ops) {
  ops.define("complex(real, imag)", [](Array re, Array im) {
    const Arrays both = ir::broadcast_together({re, im});
    return Complex{both[0], both[1]};
  });
  ops.define("polar(abs, angle)", [](Array length, Array angle) { return from_polar(length, angle); });
  ops.define_view("view_as_complex(self)", [](Array x) { return Complex{x.at(-1, 0), x.at(-1, 1)}; });
  ops.define("view_as_real(self)", Sharing::kReinterpreted, [](const Complex& z) {
    return ir::stack({z.re, z.im}, -1);
  });
  ops.define_view("real(self)", [](const Complex& z) { return z.re; });
  ops.define_view("imag(self)", [](const Complex& z) { return z.im; });
  ops.define("conj | _conj (self)", Sharing::kReinterpreted, [](const Complex& z) { return conjugate(z); });
  ops.define("conj_physical | _conj_physical (self)", [](const Complex& z) { return conjugate(z); });
  ops.define("mH | adjoint | matrix_H (self)", Sharing::kReinterpreted,
             [](const Complex& z) { return each_part(conjugate(z), [](Array part) { return part.transpose(); }); });
  ops.define("chalf(self)",
             [](const Complex& z) { return each_part(z, [](Array part) { return part.cast(DType::kF16); }); });
  ops.define("abs | absolute (self)", [](const Complex& z) { return hypot(z.re, z.im); });
  ops.define("angle(self)", [](const Complex& z) { return atan2(z.im, z.re); });
  ops.define("isreal(self)", [](const Complex& z) { return z.im == 0; });
  ops.define("isnan(self)", [](const Complex& z) { return is_nan(z.re) | is_nan(z.im); });
  ops.define("ones_like(self, dtype=None)", [](Site& site, const Complex& z, Ignored) {
    const Array like = z.re.cast(site.result_dtype());
    return Complex{like.filled(1), like.filled(0)};
  });
}

void define_complex_matmuls(Operators& ops) {
  const auto matrices = [](const Complex& x, const Complex& y) { return matmul(x, y); };
  ops.define("matmul(self, other)", matrices);
  ops.define("mm | bmm (self, mat2)", matrices);
  ops.define("einsum(equation, tensors, path=None)",
             [](const std::string& equation, const std::vector<Complex>& operands, Ignored) {
               if (operands.size() != 2) fail("it takes two complex tensors");
               const auto of = [&](Array x, Array y) { return einsum(equation, {x, y}); };
               const auto [x, y] = promoted(operands[0], operands[1]);
               return Complex{of(x.re, y.re) - of(x.im, y.im), of(x.re, y.im) + of(x.im, y.re)};
             });
}

}  // namespace

void define_complex(Operators& ops) {
  define_parts(ops);
  define_complex_matmuls(ops);
  ops.define("mul.Tensor | mul.Scalar (self, other)", [](const Complex& x, const Complex& y) { return product(x, y); });
  ops.define("div.Tensor | div.Scalar (self, other)",
             [](const Complex& x, const Complex& y) { return quotient(x, y); });
  ops.define("pow.Tensor_Scalar | pow.Tensor_Tensor | pow.Scalar (self, exponent)",
             [](const Complex& x, const Complex& y) { return complex_power(x, y); });
  ops.define("square(self)", [](const Complex& z) { return z * z; });
  ops.define("reciprocal(self)", [](const Complex& z) { return quotient({z.re.filled(1), z.re.filled(0)}, z); });
  ops.define("exp(self)", [](const Complex& z) { return from_polar(exp(z.re), z.im); });
  ops.define("log(self)", [](const Complex& z) { return logarithm(z); });
  ops.define("sqrt(self)", [](const Complex& z) { return from_polar(sqrt(hypot(z.re, z.im)), atan2(z.im, z.re) / 2); });
  ops.define("sgn(self)", [](const Complex& z) {
    const Array length = hypot(z.re, z.im);
    return each_part(z, [&](Array part) { return where(length == 0, 0, part / length); });
  });
  for (const bool is_equal : {true, false}) {
    ops.define(fmt::format("{0}.Tensor | {0}.Scalar (self, other)", is_equal ? "eq" : "ne"),
               [=](const Complex& first, const Complex& second) {
                 const auto [x, y] = promoted(first, second);
                 const Array same = (x.re == y.re) & (x.im == y.im);
                 return is_equal ? same : ~same;
               });
  }
}

}  // namespace lowbeam::aten
