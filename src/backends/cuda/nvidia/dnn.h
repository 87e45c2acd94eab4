#pragma once

#include <memory>

#include "backends/cuda/nvidia/problems.h"

namespace lowbeam::cuda {

/// cuDNN, on the current GPU. Half precision accumulates in float32.
class Dnn {
 public:
  explicit Dnn(bool allows_tf32);

  /// Returns nothing if cuDNN has no kernel for the problem. cuDNN may have to compile one.
  std::optional<Solution> solve(const AttentionProblem& problem) const;
  std::optional<Solution> solve(const ConvolutionProblem& problem) const;

 private:
  bool allows_tf32_;
  std::shared_ptr<void> handle_;
};

}  // namespace lowbeam::cuda
