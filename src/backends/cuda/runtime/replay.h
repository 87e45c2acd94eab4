#pragma once

#include <optional>
#include <vector>

#include "backends/cuda/runtime/program.h"
#include "plan/call.h"

namespace lowbeam::cuda {

/// Runs a `Program`, and replays it as CUDA graphs from the second call on.
///
/// A graph holds fixed addresses, but those of inputs and outputs change. Rather than copy them to fixed buffers, the
/// few steps that touch them are launched directly, and each range of steps in between is a graph.
class Replay {
 public:
  Replay(const Plan& plan, const plan::Segment& segment, Context& context, const sym::Bindings& sizes);
  /// Waits for pending work, which may be using a library kernel that is destroyed with the program.
  ~Replay() { finished_.wait_whatever_happens(); }
  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;

  const sym::Bindings& sizes() const { return sizes_; }
  const Program& program() const { return program_; }

  /// `capture_stream` must be idle.
  void start(const Frame& frame, Stream capture_stream);
  /// Launches one step at a time, waits for it, and adds its time to `step_times`.
  void profile(const Frame& frame, std::span<plan::StepTime> step_times);

  /// Waits until every step that may report a fault has run. In a transformer that is only the first step.
  void wait_for_faults() const { checked_.wait(); }
  /// Drops the captured graphs. Call it when an arena has moved.
  void forget_addresses();

 private:
  struct StepRange {
    size_t first_step;
    size_t end_step;
    bool is_worth_capturing;
    bool is_tried = false;
    std::optional<CudaGraph> cuda_graph{};
  };

  sym::Bindings sizes_;
  Program program_;
  std::vector<StepRange> ranges_;
  /// One past the last step that may report a fault, or 0 if there is none.
  size_t checked_step_ = 0;
  bool has_run_ = false;
  Event checked_;
  Event finished_;
};

}  // namespace lowbeam::cuda
