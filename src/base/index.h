#pragma once

#include <cstdint>

#include "base/error.h"

namespace lowbeam {

/// Bounds-checks a run-time index into an axis of this size, and makes it non-negative. If `wraps`, -1 is the last.
inline int64_t checked_index(int64_t index, int64_t size, bool wraps) {
  const int64_t lowest = wraps ? -size : 0;
  if (index < lowest || index >= size) {
    if (size == 0) fail("index {} is out of range, as the axis is empty", index);
    fail("index {} is out of range for an axis of size {}; it must be from {} to {}", index, size, lowest, size - 1);
  }
  return index < 0 ? index + size : index;
}

}  // namespace lowbeam
