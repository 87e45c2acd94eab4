#pragma once

#include <optional>
#include <vector>

#include "backends/cuda/runtime/program.h"
#include "plan/call.h"

namespace lowbeam::cuda {

/// Runs a `Program`, and replays it as CUDA graphs from the second call on.
///
/// A graph holds fixed addresses. Those of some inputs stay, as for weights that are read in place, but others change.
/// Once an address has, the steps that touch it are launched directly, and each range of steps in between is a graph.
class Replay {
 public:
  Replay(const Plan& plan, const plan::Segment& segment, Context& context, const sym::Bindings& sizes);
  /// Waits for pending work, which may be using a library kernel that is destroyed with the program.
  ~Replay() { finished_.wait_whatever_happens(); }
  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;

  const sym::Bindings& sizes() const { return sizes_; }
  const Program& program() const { return program_; }

  /// `capture_stream` must be idle. If `is_awaited`, the caller will wait for all steps, and not only for the faults.
  void start(const Frame& frame, Stream capture_stream, bool is_awaited);
  /// Launches one step at a time, waits for it, and adds its time to `step_times`.
  void profile(const Frame& frame, std::span<plan::StepTime> step_times);

  /// Waits until every step that may report a fault has run. In a transformer that is only the first step.
  void wait_for_faults() const { checked_.wait(); }
  /// Drops the captured graphs. Call it when an arena has moved.
  void forget_addresses() { ranges_.clear(); }

 private:
  struct StepRange {
    size_t first_step;
    size_t end_step;
    bool is_worth_capturing;
    bool is_tried = false;
    std::optional<CudaGraph> cuda_graph{};
  };

  /// Returns whether an input or an output has moved that never had before.
  bool note_addresses(const Frame& frame);
  void divide_into_ranges();

  const Plan& plan_;
  const plan::Segment& segment_;
  sym::Bindings sizes_;
  Program program_;
  std::vector<StepRange> ranges_;
  /// Where each input and output was in the first call, and whether it has been elsewhere since.
  std::vector<std::byte*> addresses_;
  std::vector<bool> has_moved_;
  /// One past the last step that may report a fault, or 0 if there is none.
  size_t checked_step_ = 0;
  /// Where `checked_` is recorded, which is there or at the end.
  size_t awaited_step_ = 0;
  bool has_run_ = false;
  Event checked_;
  Event finished_;
};

}  // namespace lowbeam::cuda
