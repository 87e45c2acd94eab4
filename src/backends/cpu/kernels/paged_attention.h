// Attention over a paged cache, with the meaning of `ir::PagedAttention`.
//
// A sequence's keys are cut into spans at fixed positions. Each span gives a partial result of its own, and these are
// merged in order. So no bit of a token's result depends on the other tokens of a step, or on how threads share it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/scratch.h"
#include "backends/cpu/kernels/visible_keys.h"

namespace lowbeam::cpu {

inline constexpr int64_t kPageTokens = 32;
/// A register tile's scores for one span stay in L1, and the span's keys and values in L2.
inline constexpr int64_t kSpanPages = 8;
inline constexpr int64_t kSpanTokens = kSpanPages * kPageTokens;

/// For each of some queries: its largest score, the sum of exp(score - largest), and the values weighted by those.
struct PartialAttention {
  float* max;
  float* sum;
  /// Its rows have room for whole vectors.
  Matrix weighted;

  static PartialAttention take(const Kernels& kernels, Scratch::Scope& scope, int64_t rows, int64_t value_depth);
  PartialAttention from(int64_t row) const { return {max + row, sum + row, weighted.from(row, 0)}; }

  /// Adds the keys that `later` has seen.
  void merge(const PartialAttention& later, int64_t rows) const;
};

/// Queries that share a head of keys and values, against one span of those.
struct SpanAttention {
  /// float32 with dense rows, and already scaled.
  Matrix queries;
  /// For each query, the keys that it sees, counted from the start of the span. Neither end ever decreases.
  std::span<const KeyRange> visible;
  /// Where the head starts in each page of the span, up to the last that a query sees.
  std::span<const std::byte* const> pages;
  /// The same for the span that this thread is likely to read next, which is prefetched.
  std::span<const std::byte* const> next_pages;
  int64_t depth;
  int64_t value_depth;
  /// 0 if there is none.
  float soft_cap;
  PartialAttention result;
};

}  // namespace lowbeam::cpu
