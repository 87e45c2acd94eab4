#include "backends/cuda/runtime/replay.h"

#include <utility>

namespace lowbeam::cuda {

Replay::Replay(const Plan& plan, const plan::Segment& segment, Context& context, const sym::Bindings& sizes)
    : sizes_(sizes), program_(plan, segment, context, sizes) {
  constexpr size_t kFewestRecorded = 3;
  for (const FaultSite& site : plan.faults) {
    if (site.step >= segment.first_step && site.step < segment.end_step) checked_step_ = site.step + 1;
  }
  for (size_t first = segment.first_step, end = first; first < segment.end_step; first = end) {
    do {
      ++end;
    } while (end < segment.end_step && end != checked_step_ && plan.touches_call[end] == plan.touches_call[first]);
    stretches_.push_back({first, end, !plan.touches_call[first] && end - first >= kFewestRecorded});
  }
}

void Replay::start(const Frame& frame, Stream recorder) {
  const bool is_repeat = std::exchange(has_run_, true);
  for (Stretch& stretch : stretches_) {
    if (is_repeat && stretch.is_worth_recording && !std::exchange(stretch.is_tried, true)) {
      stretch.recording = Recording::of(recorder, [&] {
        program_.start(stretch.first_step, stretch.end_step, {recorder, frame.buffers, frame.workspace, frame.faults});
      });
    }
    stretch.recording ? stretch.recording->replay(frame.stream)
                      : program_.start(stretch.first_step, stretch.end_step, frame);
    if (stretch.end_step == checked_step_) checked_.record(frame.stream);
  }
  finished_.record(frame.stream);
}

void Replay::profile(const Frame& frame, std::span<double> step_seconds) {
  const Event before(/*is_timed=*/true);
  const Event after(/*is_timed=*/true);
  for (const Stretch& stretch : stretches_) {
    for (size_t step = stretch.first_step; step < stretch.end_step; ++step) {
      before.record(frame.stream);
      program_.start(step, step + 1, frame);
      after.record(frame.stream);
      after.wait();
      step_seconds[step] += after.seconds_since(before);
    }
  }
}

void Replay::forget_addresses() {
  for (Stretch& stretch : stretches_) stretch = {stretch.first_step, stretch.end_step, stretch.is_worth_recording};
}

}  // namespace lowbeam::cuda
