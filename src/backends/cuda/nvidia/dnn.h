#pragma once

#include <memory>

#include "backends/cuda/nvidia/problems.h"

namespace lowbeam::cuda {

/// cuDNN, on the current GPU. Half precision accumulates in float32.
class Dnn {
 public:
  explicit Dnn(bool allows_tf32);

  /// cuDNN may have to compile a kernel.
  Answer solve(const AttentionProblem& problem) const;
  Answer solve(const ConvolutionProblem& problem) const;

 private:
  bool allows_tf32_;
  std::shared_ptr<void> handle_;
};

}  // namespace lowbeam::cuda
