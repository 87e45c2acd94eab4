#include "cpu/lowering.h"

#include "base/text.h"

namespace lowbeam::cpu {
namespace {

using Kind = plan::Buffer::Kind;

std::string kernel_name(const plan::Task& task) {
  const std::vector<ir::Value>& members = task.group.members;
  return members.empty() ? "copy"
                         : join(
                               members, [](ir::Value node) { return ir::name_of(node.op()); }, "+");
}

}  // namespace

Lowering::Lowering(std::vector<plan::Buffer> buffers) : buffers_(std::move(buffers)) {
  plan_.kernels = Kernels::select();
  plan_.segments.emplace_back();
}

Size Lowering::size(sym::Expr expr) {
  const auto [entry, is_new] = sizes_.emplace(expr, static_cast<Size>(plan_.sizes.size()));
  if (is_new) plan_.sizes.push_back(expr);
  return entry->second;
}

Matrices Lowering::matrices(const plan::View& view) {
  const int step = static_cast<int>(plan_.steps.size());
  const plan::Lifetime first_use{view.buffer, buffers_[view.buffer].type.size_in_bytes(), step, step};
  lifetimes_.emplace(view.buffer, first_use).first->second.last_step = step;
  first_segments_.emplace(view.buffer, plan_.segments.size() - 1);

  const auto axis = [&](int index) -> Matrices::Axis {
    // Nothing steps along an axis of size 1, and kernels are quickest with a stride of 1.
    if (index < 0 || view.shape[index] == 1) return {size(1), size(index == view.rank() - 1 ? 1 : 0)};
    return {size(view.shape[index]), size(view.strides[index])};
  };
  Matrices matrices{view.buffer, view.dtype, size(view.offset), {}, axis(view.rank() - 2), axis(view.rank() - 1)};
  for (int index = view.rank() - 3; index >= 0; --index) matrices.stack.push_back(axis(index));
  return matrices;
}

plan::View Lowering::temporary(const ir::Type& type) {
  buffers_.push_back({Kind::kScratch, type});
  return plan::View::dense(static_cast<int>(buffers_.size()) - 1, type);
}

int Lowering::packed(ir::Value weight, Layout layout) {
  const auto [entry, is_new] =
      packed_by_value_.emplace(std::pair(weight.id(), layout), static_cast<int>(buffers_.size()));
  if (is_new) {
    buffers_.push_back({Kind::kWeight, weight.type(), weight});
    plan_.weights.push_back({entry->second, *weight.as<ir::Weight>(), layout});
  }
  return entry->second;
}

void Lowering::add(std::unique_ptr<const Step> step, const plan::Task& task, sym::Expr flops,
                   const std::string& method) {
  plan_.steps.push_back(std::move(step));
  plan_.infos.push_back(
      {method + kernel_name(task), task.headline().origin(), {task.result.dtype, task.result.shape}, flops});
}

void Lowering::add(std::unique_ptr<const Step> step, const plan::Bundle& bundle, sym::Expr flops) {
  add(std::move(step), bundle[0][0], flops);
  plan_.infos.back().kernel = join(
      bundle, [](const plan::Band& band) { return join(band, kernel_name, "+"); }, "|");
}

int Lowering::end_segment(const plan::View& verdict) {
  plan_.segments.back().verdict = matrices(verdict);
  plan_.segments.back().end_step = plan_.steps.size();
  plan_.segments.back().end_size = plan_.sizes.size();
  plan_.segments.push_back({.first_step = plan_.steps.size(), .first_size = plan_.sizes.size()});
  sizes_.clear();  // a segment in a loop may never run, so none relies on another's sizes
  return static_cast<int>(plan_.segments.size()) - 2;
}

Plan Lowering::finish() && {
  plan_.segments.back().end_step = plan_.steps.size();
  plan_.segments.back().end_size = plan_.sizes.size();
  plan_.buffer_count = static_cast<int>(buffers_.size());
  for (const plan::Buffer& buffer : buffers_) {
    if (buffer.kind == Kind::kOutput) plan_.outputs.push_back(buffer.type);
  }
  std::vector<std::vector<plan::Lifetime>> scratch(plan_.segments.size());
  for (const auto& [index, lifetime] : lifetimes_) {
    const plan::Buffer& buffer = buffers_[index];
    if (buffer.kind == Kind::kScratch) scratch[first_segments_.at(index)].push_back(lifetime);
    if (buffer.kind == Kind::kOutput) plan_.segments[first_segments_.at(index)].outputs.push_back(index);
    if (buffer.kind == Kind::kWeight) plan_.weights.push_back({index, *buffer.source.as<ir::Weight>(), Layout::kDense});
    if (buffer.kind == Kind::kConstant) plan_.constants.push_back({index, buffer.source.as<ir::Constant>()->value});
  }
  for (size_t i = 0; i < scratch.size(); ++i) plan_.segments[i].memory = plan::MemoryPlan(std::move(scratch[i]));
  return std::move(plan_);
}

}  // namespace lowbeam::cpu
