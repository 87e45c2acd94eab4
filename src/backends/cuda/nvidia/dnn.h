#pragma once

#include <memory>

#include "backends/cuda/nvidia/problems.h"

namespace lowbeam::cuda {

/// cuDNN, on the current GPU. Half precision accumulates in float32.
class Dnn {
 public:
  Dnn(std::string gpu_name, bool allows_tf32);

  /// cuDNN compiles a kernel for each problem, which takes about a second. So its plan is kept for the process, and in
  /// the cache on disk.
  Answer solve(const AttentionProblem& problem) const;
  Answer solve(const ConvolutionProblem& problem) const;

 private:
  std::string gpu_name_;
  bool allows_tf32_;
  std::shared_ptr<void> handle_;
};

}  // namespace lowbeam::cuda
