#pragma once

#include <memory>

#include "backends/cuda/nvidia/problems.h"

namespace lowbeam::cuda {

/// cuBLASLt, on the current GPU. Half precision accumulates in float32.
class Blas {
 public:
  explicit Blas(bool allows_tf32);

  Answer solve(const GemmProblem& problem) const;

 private:
  bool allows_tf32_;
  std::shared_ptr<void> handle_;
};

}  // namespace lowbeam::cuda
