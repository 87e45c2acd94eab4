#pragma once

#include <algorithm>

#include "cpu/step.h"

namespace lowbeam::cpu {

/// Floats that each thread keeps from one task of a loop to the next. A thread mostly gets neighbouring tasks, so what
/// those have in common is made about once for each thread, with no barrier in between.
class ThreadMemos {
 public:
  ThreadMemos(const Frame& frame, int64_t size)
      : scope_(frame.scratch[0]),
        size_(round_up(size, 16)),
        floats_(scope_.take<float>(frame.pool.size() * size_)),
        keys_(scope_.take<int64_t>(frame.pool.size())) {
    std::fill_n(keys_, frame.pool.size(), -1);
  }

  /// Calls `make(floats)` first, unless the thread last asked for the same key.
  float* get(int thread, int64_t key, const auto& make) const {
    float* floats = floats_ + thread * size_;
    if (keys_[thread] != key) {
      make(floats);
      keys_[thread] = key;
    }
    return floats;
  }

 private:
  Scratch::Scope scope_;
  int64_t size_;
  float* floats_;
  int64_t* keys_;
};

}  // namespace lowbeam::cpu
