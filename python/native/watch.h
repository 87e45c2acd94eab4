#pragma once

#include <cstdint>
#include <vector>

#include "base/tensor.h"

namespace lowbeam::python {

/// Notices writes to tensors' memory, by a fingerprint of samples that is cheap enough to take before every call.
class Watch {
 public:
  explicit Watch(std::vector<Tensor> tensors);

  /// The indices of those whose fingerprint is not what it was when this was last asked.
  std::vector<size_t> changed();

 private:
  std::vector<Tensor> tensors_;
  std::vector<uint64_t> fingerprints_;
};

}  // namespace lowbeam::python
