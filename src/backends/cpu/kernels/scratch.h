#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/bytes.h"
#include "base/checked.h"

namespace lowbeam::cpu {

/// One thread's working memory, allocated like a stack. It keeps its capacity, so a warm call allocates nothing.
class alignas(64) Scratch {
 public:
  /// Memory that is taken through a scope is released when the scope ends.
  class Scope {
   public:
    explicit Scope(Scratch& scratch) : scratch_(scratch), start_(scratch.lent_) {}
    ~Scope() { scratch_.lent_ = start_; }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

    /// Uninitialised, and aligned to a cache line.
    template <class T>
    T* take(int64_t count) {
      if (scratch_.lent_ == scratch_.blocks_.size()) scratch_.blocks_.emplace_back();
      Bytes& block = scratch_.blocks_[scratch_.lent_++];
      const int64_t size = checked_mul(count, sizeof(T));
      if (block.data() == nullptr || block.size() < size) block = Bytes::allocate(size);
      return reinterpret_cast<T*>(block.data());
    }

    float* zeros(int64_t count) {
      auto* floats = take<float>(count);
      std::fill_n(floats, count, 0.0F);
      return floats;
    }

   private:
    Scratch& scratch_;
    size_t start_;
  };

 private:
  std::vector<Bytes> blocks_;
  size_t lent_ = 0;
};

}  // namespace lowbeam::cpu
