#pragma once

#include <algorithm>

#include "backends/cpu/step.h"

namespace lowbeam::cpu {

/// A per-thread cache of one array, kept from one task of a parallel loop to the next. A thread mostly gets consecutive
/// tasks, so data that they share is computed about once per thread, without a barrier.
template <class T>
class ThreadMemos {
 public:
  ThreadMemos(const Frame& frame, int64_t size)
      : scope_(frame.scratch[0]),
        size_(round_up(size, 16)),
        numbers_(scope_.take<T>(frame.pool.size() * size_)),
        keys_(scope_.take<int64_t>(frame.pool.size())) {
    std::fill_n(keys_, frame.pool.size(), -1);
  }

  /// Returns the thread's array. Calls `make(array)` to fill it first, unless the thread last asked for the same key.
  T* get(int thread, int64_t key, const auto& make) const {
    T* numbers = numbers_ + thread * size_;
    if (keys_[thread] != key) {
      make(numbers);
      keys_[thread] = key;
    }
    return numbers;
  }

 private:
  Scratch::Scope scope_;
  int64_t size_;
  T* numbers_;
  int64_t* keys_;
};

}  // namespace lowbeam::cpu
