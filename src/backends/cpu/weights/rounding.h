// Rounds a weight to 4 or 5 bits, so that the matmul that reads it changes as little as possible.
#pragma once

#include <optional>

#include "backends/cpu/threads/pool_handle.h"
#include "base/tensor.h"

namespace lowbeam::cpu {

/// The weight is about (integers - zero) * scale, with a bfloat16 scale and a zero point for each group of the last
/// axis.
struct RoundedWeight {
  Tensor integers;
  Tensor scale;
  Tensor zero;
};

/// `weight` is float32 and finite, and its last axis is the one that is summed over. `moments` is the sum of x x^T over
/// the inputs x that it is multiplied by. With those, the search of each scale favours the inputs that are large, and
/// each rounding error is made up for by the weights that are rounded later, as in GPTQ.
RoundedWeight round_in_groups(const Tensor& weight, int bits, const std::optional<Tensor>& moments, PoolHandle& pool);

}  // namespace lowbeam::cpu
