// The discrete Fourier transform. It is built from small matmuls, so any target can run it, and it takes O(n log n)
// time at any length, static or dynamic.
#include <cmath>
#include <numbers>
#include <span>

#include "ir/complex.h"
#include "ir/high_level.h"
#include "ir/indexing.h"

namespace lowbeam::ir {
namespace {

Complex spectrum(const Complex& z, Expr count, bool is_inverse);

/// The `order`th root of unity to each of these powers, in the dtype of `like`.
Complex roots(Array like, Expr order, Array powers, bool is_inverse) {
  const Array angles = powers.cast(DType::kF64) * ((is_inverse ? 2 : -2) * std::numbers::pi) / order;
  return {cos(angles).cast(like.dtype()), sin(angles).cast(like.dtype())};
}

Array index_products(Builder& b, Expr rows, Expr columns) { return arange(b, rows).unsqueeze(1) * arange(b, columns); }

/// The first columns of the transform's matrix. It has only `length` distinct elements, so they are looked up.
Complex fourier_matrix(Array like, Expr length, Expr columns, bool is_inverse) {
  Builder& b = like.builder();
  return each_part(roots(like, length, arange(b, length), is_inverse),
                   [&](Array table) { return take(table, 0, index_products(b, length, columns) % length); });
}

/// The twiddle factors between the two stages of a transform that is split into `rows` by `columns`.
Complex twiddles(Array like, Expr rows, Expr columns, bool is_inverse) {
  return roots(like, rows * columns, index_products(like.builder(), rows, columns), is_inverse);
}

Complex regrouped(const Complex& z, int count, const Shape& sizes) {
  return each_part(z, [&](Array x) { return x.regroup(-count, count, sizes); });
}

Complex transposed(const Complex& z) {
  return each_part(z, [](Array x) { return x.transpose(); });
}

Complex first_columns(const Complex& z, Expr count) {
  return each_part(z, [&](Array x) { return x.slice(-1, 0, count); });
}

// The Cooley-Tukey algorithm, for a composite length

/// The greatest factor up to the square root, if the length is worth splitting; else 1.
int64_t split_of(Expr length) {
  constexpr int64_t kMaxUnsplit = 128;
  const int64_t n = length.constant_term();
  if (!length.is_constant() || n <= kMaxUnsplit || n > int64_t{1} << 40) return 1;
  auto factor = static_cast<int64_t>(std::sqrt(static_cast<double>(n)));
  while (n % factor != 0) --factor;
  return factor;
}

Complex cooley_tukey(const Complex& z, Expr rows, bool is_inverse) {
  const Expr length = z.re.size(-1);
  const Expr columns = sym::floor_div(length, rows);
  const Complex down = spectrum(transposed(regrouped(z, 1, {rows, columns})), rows, is_inverse);
  const Complex across = spectrum(transposed(down * twiddles(z.re, columns, rows, is_inverse)), columns, is_inverse);
  return regrouped(transposed(across), 2, {length});
}

// Bluestein's algorithm, for any length

/// Radices whose product is between `min_length` and twice that, outermost first. Their number is fixed by the range of
/// `min_length`, and those that a call does not need are 1. The outermost exceeds `kRadix` only beyond 16 million.
Shape radices_for(Expr min_length) {
  constexpr int64_t kRadix = 64;
  constexpr size_t kMaxRadices = 4;
  Shape radices;
  for (; min_length.range().max > kRadix && radices.size() + 1 < kMaxRadices;
       min_length = sym::ceil_div(min_length, kRadix)) {
    radices.insert(radices.begin(), sym::min(min_length, kRadix));
  }
  radices.insert(radices.begin(), min_length);
  return radices;
}

/// Transforms the last axis, and leaves the frequencies in digit-reversed order: one axis per digit, the lowest first.
/// A convolution works in any order of frequencies, so nothing is transposed.
Complex to_digits(const Complex& z, std::span<const Expr> radices) {
  const Complex matrix = fourier_matrix(z.re, radices[0], radices[0], false);
  if (radices.size() == 1) return matmul(z, matrix);
  const Expr rest = sym::product(radices.subspan(1));
  const Complex stage = matmul(matrix, regrouped(z, 1, {radices[0], rest}));
  return to_digits(stage * twiddles(z.re, radices[0], rest, false), radices.subspan(1));
}

/// The inverse of `to_digits`, without the division by the length.
Complex from_digits(const Complex& z, std::span<const Expr> radices) {
  const Complex matrix = conjugate(fourier_matrix(z.re, radices[0], radices[0], false));
  if (radices.size() == 1) return matmul(z, matrix);
  const Expr rest = sym::product(radices.subspan(1));
  const Complex stage = from_digits(z, radices.subspan(1)) * conjugate(twiddles(z.re, radices[0], rest, false));
  return regrouped(matmul(matrix, stage), 2, {radices[0] * rest});
}

/// As 2jk = j^2 + k^2 - (k - j)^2, the transform is a convolution with a chirp. That may be padded to any length, such
/// as one with small factors.
Complex bluestein(const Complex& z, Expr count, bool is_inverse) {
  Builder& b = z.re.builder();
  const Expr length = z.re.size(-1);
  const Shape radices = radices_for(length + count);
  const Expr period = sym::product(radices);
  const Array j = arange(b, length);
  const Complex chirp = roots(z.re, 2 * length, j * j % (2 * length), is_inverse);

  const Array position = arange(b, period);
  const Array lag = where(position < count, position, period - position);
  const Complex filter = each_part(conjugate(chirp), [&](Array x) {
    return where(lag < length, take(x, 0, where(lag < length, lag, 0)), 0) / period;
  });
  const Complex padded = each_part(z * chirp, [&](Array x) {
    const Array rows = x.merge(0, x.rank() - 1);
    return concat({rows, Term(0).to_array(x).broadcast({rows.size(0), period - length})}, 1);
  });
  const Complex convolved = from_digits(to_digits(padded, radices) * to_digits(filter, radices), radices);
  return each_part(first_columns(convolved, count) * first_columns(chirp, count),
                   [&](Array x) { return x.regroup(0, 1, leading(z.re.shape(), 1)); });
}

Complex spectrum(const Complex& z, Expr count, bool is_inverse) {
  /// Up to this length, one matmul is quicker than the three transforms of a convolution.
  constexpr int64_t kMaxDirect = 1024;
  const Expr length = z.re.size(-1);
  if (const int64_t rows = split_of(length); rows > 1) return first_columns(cooley_tukey(z, rows, is_inverse), count);
  if (length.range().max > kMaxDirect) return bluestein(z, count, is_inverse);
  return matmul(z, fourier_matrix(z.re, length, count, is_inverse));
}

}  // namespace

Array define(const Dft& op, const Arrays& in) {
  const Complex z = spectrum({in[0], in[1]}, op.count, op.is_inverse);
  return stack({z.re, z.im}, 0);
}

}  // namespace lowbeam::ir
