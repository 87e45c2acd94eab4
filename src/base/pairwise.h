#pragma once

#include <cstdint>
#include <numeric>

namespace lowbeam {

/// Like `std::accumulate`, but pairwise, so that the rounding error grows with the logarithm of the length. `identity`
/// is the identity element of `step`.
template <class T, class Step>
T reduce_pairwise(const T* x, int64_t length, T identity, Step step) {
  constexpr int64_t kShort = 32;
  if (length <= kShort) return std::accumulate(x, x + length, identity, step);
  const int64_t half = length / 2;
  return step(reduce_pairwise(x, half, identity, step), reduce_pairwise(x + half, length - half, identity, step));
}

}  // namespace lowbeam
