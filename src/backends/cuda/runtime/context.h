#pragma once

#include <map>
#include <optional>
#include <variant>

#include "backends/cuda/nvidia/blas.h"
#include "backends/cuda/nvidia/dnn.h"
#include "backends/cuda/nvidia/gpu.h"

namespace lowbeam::cuda {

using Problem = std::variant<GemmProblem, AttentionProblem, ConvolutionProblem>;

/// A session's handles to its GPU and to the libraries. Each library is opened when a problem first needs it.
class Context {
 public:
  Context(Gpu& gpu, bool allows_tf32) : gpu_(gpu), allows_tf32_(allows_tf32) {}

  Gpu& gpu() const { return gpu_; }

  /// Returns nothing if the library refuses the problem. Recent results are cached, so that layers share them.
  std::optional<Solution> solve(const Problem& problem);

 private:
  Gpu& gpu_;
  bool allows_tf32_;
  std::optional<Blas> blas_;
  std::optional<Dnn> dnn_;
  std::map<Problem, std::optional<Solution>> solutions_;
};

}  // namespace lowbeam::cuda
