#pragma once

#include <map>
#include <optional>
#include <set>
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

  /// Recent answers are cached, so that layers share them.
  Answer solve(const Problem& problem);

  /// Warns of each place and reason once.
  void note_fallback(const std::string& place, const std::string& reason);

 private:
  Gpu& gpu_;
  bool allows_tf32_;
  std::optional<Blas> blas_;
  std::optional<Dnn> dnn_;
  std::map<Problem, Answer> solutions_;
  std::set<std::string> warnings_;
};

}  // namespace lowbeam::cuda
