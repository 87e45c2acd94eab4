#include "backends/cuda/runtime/program.h"

#include <algorithm>

#include "base/checked.h"

namespace lowbeam::cuda {
namespace {

void with_origin_in_errors(const plan::StepInfo& step, const auto& action) {
  try {
    action();
  } catch (const Error& error) {
    fail("{}: {}", step.origin.str(), error.what());
  }
}

}  // namespace

Program::Program(const Plan& plan, const plan::Segment& segment, Context& context, const sym::Bindings& sizes)
    : plan_(plan), first_step_(segment.first_step) {
  constexpr int64_t kWorkspaceAlignment = 256;
  std::vector<int64_t> offsets(plan.buffers.size(), -1);
  bytes_ = workspace_at_ = round_up(segment.memory.lay_out(sizes, offsets), kWorkspaceAlignment);
  for (int buffer = 0; buffer < std::ssize(offsets); ++buffer) {
    if (offsets[buffer] >= 0) offsets_.emplace_back(buffer, offsets[buffer]);
  }
  for (size_t step = segment.first_step; step < segment.end_step; ++step) {
    with_origin_in_errors(plan.infos[step], [&] { launches_.push_back(plan.steps[step]->prepare(context, sizes)); });
    if (!fallback_of(step).empty()) context.note_fallback(plan.infos[step].origin.str(), fallback_of(step));
    bytes_ = std::max(bytes_, checked_add(workspace_at_, launches_.back().workspace));
  }
}

std::byte* Program::place(std::byte* arena, std::span<std::byte*> buffers) const {
  for (const auto& [buffer, offset] : offsets_) buffers[buffer] = arena + offset;
  return arena + workspace_at_;
}

void Program::start(size_t first_step, size_t end_step, const Frame& frame) const {
  for (size_t step = first_step; step < end_step; ++step) {
    if (!is_idle(step)) with_origin_in_errors(plan_.infos[step], [&] { launches_[step - first_step_].start(frame); });
  }
}

}  // namespace lowbeam::cuda
