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
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t depth = 0;
  int64_t value_depth = 0;

  float scale = 1;
  bool causal = false;
  float hidden_score = 0;
  bool masked_row_gives_zero = true;
  /// Keys whose mask is at most this are skipped if they lie at the start or the end of a query block's keys.
  float hidden_below = -std::numeric_limits<float>::infinity();
};

/// How many queries go through the keys together. Splitting queries at multiples of this changes no bit of a result.
int64_t query_block(const Kernels& kernels, int64_t keys);

/// Computes `count` rows of the result, starting at `first`. As in flash attention, scores are computed one small block
/// at a time, so working memory grows with `count` but not with the number of keys.
void attend(const Kernels& kernels, const AttentionHead& head, int64_t first, int64_t count, Scratch& scratch);

}  // namespace lowbeam::cpu
