#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/tensor.h"
#include "cpu/plan.h"
#include "cpu/weights.h"

namespace lowbeam::cpu {

/// What changes while a plan runs: threads, the arena, and the sizes of the last call. It serves one caller at a time.
class Session {
 public:
  Session(const Plan& plan, int threads);

  ThreadPool& pool() { return pool_; }

  /// `inputs` have been checked against `sizes`. If `step_seconds` is not empty, each step's time is added to it.
  std::vector<Tensor> run(const Weights& weights, std::span<const Tensor> inputs, const sym::Bindings& sizes,
                          std::span<double> step_seconds = {});

 private:
  void resize(const sym::Bindings& sizes);
  void run_steps(std::span<double> step_seconds);

  const Plan& plan_;
  ThreadPool pool_;
  std::vector<Scratch> scratch_;
  Bytes arena_;
  std::optional<sym::Bindings> bindings_;
  std::vector<int64_t> sizes_;
  std::vector<std::byte*> buffers_;
};

}  // namespace lowbeam::cpu
