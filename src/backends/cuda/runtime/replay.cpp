#include "backends/cuda/runtime/replay.h"

#include <utility>

namespace lowbeam::cuda {

Replay::Replay(const Plan& plan, const plan::Segment& segment, Context& context, const sym::Bindings& sizes)
    : sizes_(sizes), program_(plan, segment, context, sizes) {
  constexpr size_t kMinCapturedSteps = 3;
  for (const FaultSite& site : plan.faults) {
    if (site.step >= segment.first_step && site.step < segment.end_step) checked_step_ = site.step + 1;
  }
  for (size_t first = segment.first_step, end = first; first < segment.end_step; first = end) {
    do {
      ++end;
    } while (end < segment.end_step && end != checked_step_ && plan.touches_io[end] == plan.touches_io[first]);
    ranges_.push_back({first, end, !plan.touches_io[first] && end - first >= kMinCapturedSteps});
  }
}

void Replay::start(const Frame& frame, Stream capture_stream) {
  const bool is_repeat = std::exchange(has_run_, true);
  for (StepRange& range : ranges_) {
    if (is_repeat && range.is_worth_capturing && !std::exchange(range.is_tried, true)) {
      range.cuda_graph = CudaGraph::capture(capture_stream, [&] {
        program_.start(range.first_step, range.end_step,
                       {capture_stream, frame.buffers, frame.workspace, frame.faults});
      });
    }
    range.cuda_graph ? range.cuda_graph->replay(frame.stream) : program_.start(range.first_step, range.end_step, frame);
    if (range.end_step == checked_step_) checked_.record(frame.stream);
  }
  finished_.record(frame.stream);
}

void Replay::profile(const Frame& frame, std::span<plan::StepTime> step_times) {
  const Event before(/*is_timed=*/true);
  const Event after(/*is_timed=*/true);
  for (const StepRange& range : ranges_) {
    for (size_t step = range.first_step; step < range.end_step; ++step) {
      before.record(frame.stream);
      program_.start(step, step + 1, frame);
      after.record(frame.stream);
      after.wait();
      step_times[step].add(after.seconds_since(before));
      step_times[step].fallback = program_.fallback_of(step);
    }
  }
}

void Replay::forget_addresses() {
  for (StepRange& range : ranges_) range = {range.first_step, range.end_step, range.is_worth_capturing};
}

}  // namespace lowbeam::cuda
