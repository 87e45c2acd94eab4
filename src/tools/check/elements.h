#pragma once

#include <cmath>

#include "base/element.h"
#include "base/tensor.h"

namespace lowbeam::check {

/// Calls `visit` with each element's position in row-major order, and its value as a double.
void for_each_element(const Tensor& tensor, const auto& visit) {
  const Tensor dense = tensor.dense();
  with_element_type(dense.dtype(), [&]<class Stored>(Stored /*zero*/) {
    const Stored* elements = dense.data<Stored>();
    for (int64_t i = 0, count = dense.count(); i < count; ++i) visit(i, cast_element<double>(elements[i]));
  });
}

bool any_element(const Tensor& tensor, const auto& holds) {
  bool found = false;
  for_each_element(tensor, [&](int64_t /*position*/, double value) { found |= holds(value); });
  return found;
}

inline bool has_infinity_or_nan(const Tensor& tensor) {
  return any_element(tensor, [](double value) { return !std::isfinite(value); });
}

}  // namespace lowbeam::check
