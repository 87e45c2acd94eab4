#pragma once

#include <array>

#include "base/tensor.h"

namespace lowbeam::cpu {

/// Allocates one output of a session, reusing a large block once the caller has released it. The system zeroes fresh
/// pages on first touch, which for a language model's logits costs several percent of a call.
class OutputMemory {
 public:
  /// Two, because a caller usually holds one result until it has the next.
  static constexpr int kBlocks = 2;

  Tensor uninitialized(DType dtype, const Extents& shape);

 private:
  /// Most recently used first.
  std::array<Bytes, kBlocks> blocks_;
};

}  // namespace lowbeam::cpu
