#pragma once

#include <array>

#include "base/tensor.h"

namespace lowbeam::cpu {

/// Where one output of a session goes. Fresh pages are zeroed by the system at their first touch, which for a language
/// model's logits is several percent of a call. So a large block is used again once its caller has let go of it.
class OutputMemory {
 public:
  Tensor uninitialized(DType dtype, const Extents& shape);

 private:
  /// Two, since a caller mostly holds one result until it has the next. The later one comes first.
  std::array<Bytes, 2> blocks_;
};

}  // namespace lowbeam::cpu
