#include "backends/cuda/runtime/replay.h"

#include <algorithm>
#include <utility>

namespace lowbeam::cuda {

Replay::Replay(const Plan& plan, const plan::Segment& segment, Context& context, const sym::Bindings& sizes)
    : plan_(plan), segment_(segment), sizes_(sizes), program_(plan, segment, context, sizes) {
  for (const FaultSite& site : plan.faults) {
    if (site.step >= segment.first_step && site.step < segment.end_step) checked_step_ = site.step + 1;
  }
}

bool Replay::note_addresses(const Frame& frame) {
  const std::span now = frame.buffers.first(plan_.is_written.size() + plan_.output_count);
  if (addresses_.empty()) addresses_.assign(now.begin(), now.end()), has_moved_.resize(now.size());
  bool is_news = false;
  for (size_t i = 0; i < now.size(); ++i) {
    if (now[i] != addresses_[i] && !has_moved_[i]) is_news = has_moved_[i] = true;
  }
  return is_news;
}

void Replay::divide_into_ranges() {
  constexpr int kMinCapturedSteps = 3;
  const auto is_fixed = [&](size_t step) {
    return std::ranges::none_of(plan_.io_buffers[step], [&](int buffer) -> bool { return has_moved_[buffer]; });
  };
  ranges_.clear();
  for (size_t first = segment_.first_step, end = first; first < segment_.end_step; first = end) {
    int working = 0;
    do {
      working += program_.is_idle(end++) ? 0 : 1;
    } while (end < segment_.end_step && end != awaited_step_ &&
             (program_.is_idle(end) || is_fixed(end) == is_fixed(first)));
    ranges_.push_back({first, end, is_fixed(first) && working >= kMinCapturedSteps});
  }
}

void Replay::start(const Frame& frame, Stream capture_stream, bool is_awaited) {
  const bool is_repeat = std::exchange(has_run_, true);
  const size_t awaited = is_awaited && checked_step_ != 0 ? segment_.end_step : checked_step_;
  const bool has_moved = note_addresses(frame);
  if (std::exchange(awaited_step_, awaited) != awaited || has_moved || ranges_.empty()) divide_into_ranges();
  for (StepRange& range : ranges_) {
    if (is_repeat && range.is_worth_capturing && !std::exchange(range.is_tried, true)) {
      range.cuda_graph = CudaGraph::capture(capture_stream, [&] {
        program_.start(range.first_step, range.end_step,
                       {capture_stream, frame.buffers, frame.workspace, frame.faults});
      });
    }
    range.cuda_graph ? range.cuda_graph->replay(frame.stream) : program_.start(range.first_step, range.end_step, frame);
    if (range.end_step == awaited_step_) checked_.record(frame.stream);
  }
  finished_.record(frame.stream);
}

void Replay::profile(const Frame& frame, std::span<plan::StepTime> step_times) {
  const Event before(/*is_timed=*/true);
  const Event after(/*is_timed=*/true);
  for (size_t step = segment_.first_step; step < segment_.end_step; ++step) {
    if (program_.is_idle(step)) continue;
    before.record(frame.stream);
    program_.start(step, step + 1, frame);
    after.record(frame.stream);
    after.wait();
    step_times[step].add(after.seconds_since(before));
    step_times[step].fallback = program_.fallback_of(step);
  }
}

}  // namespace lowbeam::cuda
