#include "backends/cuda/runtime/context.h"

#include "base/log.h"

namespace lowbeam::cuda {

Answer Context::solve(const Problem& problem) {
  constexpr size_t kMaxSolutions = 1024;
  if (const auto found = solutions_.find(problem); found != solutions_.end()) return found->second;
  const auto ask = [this]<class T>(const T& asked) {
    if constexpr (std::is_same_v<T, GemmProblem>) {
      return (blas_ ? *blas_ : blas_.emplace(allows_tf32_)).solve(asked);
    } else {
      return (dnn_ ? *dnn_ : dnn_.emplace(gpu_.name(), allows_tf32_)).solve(asked);
    }
  };
  if (solutions_.size() == kMaxSolutions) solutions_.clear();
  return solutions_.emplace(problem, std::visit(ask, problem)).first->second;
}

void Context::note_fallback(const std::string& place, const std::string& reason) {
  const auto [message, is_new] = warnings_.insert(place + " falls back to slower kernels, as " + reason);
  if (is_new) warn(*message);
}

}  // namespace lowbeam::cuda
