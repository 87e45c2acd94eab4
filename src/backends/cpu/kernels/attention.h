#pragma once

#include <limits>
#include <optional>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/scratch.h"

namespace lowbeam::cpu {

/// One head of attention, with the meaning of `ir::Attention`. The matrices may have any strides and any float dtype
/// but float64; the mask may also be bool or float64.
struct AttentionHead {
  Matrix query;
  Matrix key;
  Matrix value;
  std::optional<Matrix> mask;
  Matrix result;
  int64_t keys = 0;
  int64_t depth = 0;
  int64_t value_depth = 0;

  float scale = 1;
  bool causal = false;
  float hidden_score = 0;
  bool masked_row_gives_zero = true;
  /// Keys whose mask is this low are not looked at, where they are the first or the last for a block of queries.
  float hidden_below = -std::numeric_limits<float>::infinity();
};

/// Computes `count` rows of the result, from `first` on. The scores exist only a small block at a time, so working
/// memory grows with `count`, and not with the number of keys.
void attend(const Kernels& kernels, const AttentionHead& head, int64_t first, int64_t count, Scratch& scratch);

}  // namespace lowbeam::cpu
