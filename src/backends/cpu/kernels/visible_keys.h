#pragma once

#include <algorithm>

#include "backends/cpu/kernels/attention.h"

namespace lowbeam::cpu {

/// The half-open range [begin, end).
struct KeyRange {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool empty() const { return end <= begin; }

  /// The smallest range that contains both.
  friend KeyRange operator|(KeyRange a, KeyRange b) {
    if (a.empty() || b.empty()) return a.empty() ? b : a;
    return {std::min(a.begin, b.begin), std::max(a.end, b.end)};
  }
  friend KeyRange operator&(KeyRange a, KeyRange b) { return {std::max(a.begin, b.begin), std::min(a.end, b.end)}; }
};

/// A range outside which every key has a weight of exactly 0 for all `count` queries that start at `first`.
KeyRange visible_keys(const AttentionHead& head, int64_t first, int64_t count);

}  // namespace lowbeam::cpu
