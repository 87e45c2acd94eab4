#pragma once

#include <array>

#include "base/tensor.h"

namespace lowbeam::cpu {

/// Where one output of a session goes. Fresh pages are zeroed by the system at their first touch, which for a language
/// model's logits is several percent of a call. So a large block is used again once its caller has let go of it.
class OutputMemory {
 public:
  /// Two, since a caller mostly holds one result until it has the next.
  static constexpr int kBlocks = 2;

  Tensor uninitialized(DType dtype, const Extents& shape);

 private:
  /// The later one comes first.
  std::array<Bytes, kBlocks> blocks_;
};

}  // namespace lowbeam::cpu
