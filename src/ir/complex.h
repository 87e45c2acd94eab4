#pragma once

#include "ir/array.h"

namespace lowbeam::ir {

/// Complex numbers, which a graph holds as two real arrays.
struct Complex {
  Array re;
  Array im;
  /// For the importer: it stands for a Python number, whose parts are float64.
  bool is_number = false;
};

inline Complex operator*(const Complex& x, const Complex& y) {
  return {x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re};
}
inline Complex conjugate(const Complex& z) { return {z.re, -z.im}; }
inline Complex from_polar(Array length, Array angle) { return {length * cos(angle), length * sin(angle)}; }

/// Whether the imaginary part is known to be 0.
inline bool is_real(const Complex& z) { return z.im.value().number() == 0; }

template <class Function>
Complex each_part(const Complex& z, const Function& function) {
  return {function(z.re), function(z.im)};
}

inline Complex matmul(const Complex& x, const Complex& y) {
  if (is_real(x)) return {matmul(x.re, y.re), matmul(x.re, y.im)};
  return {matmul(x.re, y.re) - matmul(x.im, y.im), matmul(x.re, y.im) + matmul(x.im, y.re)};
}

}  // namespace lowbeam::ir
