#pragma once

#include <cstdint>
#include <vector>

#include "api/gpu.h"
#include "base/tensor.h"

namespace lowbeam::python {

/// Notices writes to tensors' memory, by a fingerprint of samples that is cheap enough to take before every call.
class Watch {
 public:
  /// Those on a GPU must be on the same one, and are looked at once its `stream` has come this far.
  Watch(std::vector<Tensor> tensors, uintptr_t stream);

  /// The indices of those whose fingerprint is not what it was when this was last asked.
  std::vector<size_t> changed(uintptr_t stream);

 private:
  std::vector<Tensor> tensors_;
  std::vector<uint64_t> fingerprints_;
  GpuSampler sampler_;
};

}  // namespace lowbeam::python
