#pragma once

#include <list>
#include <vector>

#include "backends/cuda/runtime/context.h"
#include "backends/cuda/runtime/replay.h"
#include "backends/cuda/runtime/weights.h"
#include "base/tensor.h"
#include "plan/call.h"

namespace lowbeam::cuda {

/// What changes while a plan runs: the arenas, and what has been prepared for recent sizes. It serves one caller at a
/// time, whose GPU must be current. Calls on different streams run one after another on the GPU too.
class Session {
 public:
  /// It compiles the plan's kernels. The weights' addresses must last.
  Session(const Plan& plan, const Weights& weights, Gpu& gpu, bool allows_tf32);
  ~Session() { finished_.wait_whatever_happens(); }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  /// The sizes of the last call, including the sizes that depend on data.
  const sym::Bindings& bindings() const { return bindings_; }

  /// `inputs` are on that GPU or on the host, and have been checked against `sizes`. The outputs are on the GPU, and
  /// complete once the stream has come this far. If `step_times` is not empty, each step's time is added to it.
  std::vector<Tensor> run(std::span<const Tensor> inputs, const sym::Bindings& sizes, Stream stream,
                          std::span<plan::StepTime> step_times = {});

  /// Blocks until the GPU has finished the last call.
  void wait() const { finished_.wait(); }

 private:
  /// The memory and the recorded launches of one segment.
  struct Part {
    Bytes arena;
    /// The most recently used comes first.
    std::list<Replay> replays;
  };

  std::vector<Tensor> run_segments(std::span<const Tensor> inputs, Stream stream, std::span<plan::StepTime> step_times);
  Replay& prepared(int segment, Stream stream);
  void grow(Bytes& arena, int64_t needed, Stream stream);
  std::span<Fault> faults() const { return {reinterpret_cast<Fault*>(faults_.data()), plan_.faults.size()}; }
  void report_faults() const;

  const Plan& plan_;
  Context context_;
  OwnStream recorder_;
  Event finished_;
  Bytes faults_;
  std::vector<Part> parts_;
  sym::Bindings bindings_;
  std::vector<std::byte*> buffers_;
};

}  // namespace lowbeam::cuda
