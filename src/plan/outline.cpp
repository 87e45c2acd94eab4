#include "plan/outline.h"

#include <algorithm>

namespace lowbeam::plan {

StepInfo StepInfo::of(const Task& task, Expr flops) {
  StepInfo info{task.name(), task.headline().origin(), {task.result.dtype, task.result.shape}, flops};
  info.cover(task);
  return info;
}

void StepInfo::cover(const Task& task) {
  for (const Value member : task.group.members) {
    if (std::ranges::count(covers, member.origin()) == 0) covers.push_back(member.origin());
  }
}

int Segment::next_segment(const void* element, sym::Bindings& sizes) const {
  if (!binder) return *static_cast<const uint8_t*>(element) != 0 ? if_true : if_false;
  binder->bind(*static_cast<const int64_t*>(element), sizes);
  return if_true;
}

Outliner::Outliner(const ir::Graph& graph, std::vector<Buffer> buffers) : graph_(graph) {
  outline_.buffers = std::move(buffers);
  outline_.output_count = std::ranges::count(outline_.buffers, Buffer::Kind::kOutput, &Buffer::kind);
  for (const Value input : graph.inputs) outline_.is_written.push_back(input.as<ir::Input>()->written);
  outline_.segments.emplace_back();
}

View Outliner::add_buffer(const Buffer& buffer) {
  outline_.buffers.push_back(buffer);
  return View::dense(static_cast<int>(outline_.buffers.size()) - 1, buffer.type);
}

void Outliner::use(int buffer) {
  const int step = static_cast<int>(outline_.infos.size());
  const Lifetime first_use{buffer, outline_.buffers[buffer].type.size_in_bytes(), step, step};
  lifetimes_.emplace(buffer, first_use).first->second.last_step = step;
  first_segments_.emplace(buffer, current_segment());
}

void Outliner::add_control(const Task& task) {
  const int next = current_segment() + 1;
  Segment& ended = outline_.segments.back();
  ended.end_step = outline_.infos.size();
  ended.predicate = task.operands.front().second;
  use(ended.predicate->buffer);
  ended.if_true = ended.if_false = next;
  if (task.role == Task::Role::kBindSize) ended.binder.emplace(graph_, task.headline());
  if (task.role == Task::Role::kLoopStart) before_loops_.push_back(next - 1);
  if (task.role == Task::Role::kLoopEnd) {
    Segment& before = outline_.segments[before_loops_.back()];
    ended.if_true = before.if_true;
    before.if_false = next;
    before_loops_.pop_back();
  }
  outline_.segments.push_back({.first_step = outline_.infos.size()});
}

Outline Outliner::finish() && {
  outline_.segments.back().end_step = outline_.infos.size();
  std::vector<std::vector<Lifetime>> scratch(outline_.segments.size());
  for (const auto& [buffer, lifetime] : lifetimes_) {
    const Buffer::Kind kind = outline_.buffers[buffer].kind;
    if (kind == Buffer::Kind::kScratch) scratch[first_segments_.at(buffer)].push_back(lifetime);
    if (kind == Buffer::Kind::kOutput) outline_.segments[first_segments_.at(buffer)].outputs.push_back(buffer);
    outline_.used.push_back(buffer);
  }
  for (size_t i = 0; i < scratch.size(); ++i) outline_.segments[i].memory = MemoryPlan(std::move(scratch[i]));
  return std::move(outline_);
}

}  // namespace lowbeam::plan
