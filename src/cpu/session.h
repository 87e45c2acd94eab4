#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/tensor.h"
#include "cpu/output_memory.h"
#include "cpu/plan.h"
#include "cpu/weights.h"

namespace lowbeam::cpu {

/// What changes while a plan runs: threads, the arena, and the sizes of the last call. It serves one caller at a time.
class Session {
 public:
  Session(const Plan& plan, int threads, BorrowedThreads borrowed = {});

  ThreadPool& pool() { return pool_; }

  /// The sizes of the last call, with those that it found in the data.
  const sym::Bindings& bindings() const { return bindings_; }

  /// `inputs` have been checked against `sizes`. If `step_seconds` is not empty, each step's time is added to it.
  std::vector<Tensor> run(const Weights& weights, std::span<const Tensor> inputs, const sym::Bindings& sizes,
                          std::span<double> step_seconds = {});

 private:
  /// The memory of one segment.
  struct Arena {
    Bytes bytes;
    std::optional<sym::Bindings> laid_out_for;
  };

  void resize(int segment);
  /// Gives the number of the segment that comes next.
  int run_segment(int index, std::span<double> step_seconds);

  const Plan& plan_;
  ThreadPool pool_;
  std::vector<Scratch> scratch_;
  std::vector<Arena> arenas_;
  std::vector<OutputMemory> outputs_;
  sym::Bindings bindings_;
  std::vector<int64_t> sizes_;
  std::vector<std::byte*> buffers_;
};

}  // namespace lowbeam::cpu
