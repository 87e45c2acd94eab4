#include "backends/cuda/steps/lowering.h"

#include <algorithm>

#include "ir/shapes.h"

namespace lowbeam::cuda {
namespace {

class ConditionalStep : public Step {
 public:
  ConditionalStep(sym::Expr condition, std::unique_ptr<const Step> step)
      : condition_(condition), step_(std::move(step)) {}

  Launch prepare(Context& context, const sym::Bindings& sizes) const override {
    return sizes.evaluate(condition_) != 0 ? step_->prepare(context, sizes) : Launch();
  }

 private:
  sym::Expr condition_;
  std::unique_ptr<const Step> step_;
};

}  // namespace

using Kind = plan::Buffer::Kind;

Lowering::Lowering(const ir::Graph& graph, std::vector<plan::Buffer> buffers, Libraries libraries)
    : outliner_(graph, std::move(buffers)), libraries_(libraries) {
  plan_.graph = graph;
}

std::optional<Scalar> Lowering::constant_in(const plan::View& view) const {
  const plan::Buffer& held = buffer(view.buffer);
  return held.kind == Kind::kConstant ? std::optional(held.source.as<ir::Constant>()->value) : std::nullopt;
}

void Lowering::use(int index) {
  outliner_.use(index);
  if (buffer(index).kind == Kind::kInput || buffer(index).kind == Kind::kOutput) io_buffers_.push_back(index);
}

Address Lowering::address_of(const plan::View& view) {
  use(view.buffer);
  return {view.buffer, view.offset * size_of(view.dtype)};
}

plan::View Lowering::temporary(const ir::Type& type, sym::Expr is_needed) {
  const ir::Type flat = {type.dtype, {sym::product(type.shape) * is_needed}};
  return plan::View::dense(outliner_.add_buffer({Kind::kScratch, flat}).buffer, type);
}

plan::View Lowering::transposed(ir::Value weight) {
  const auto [entry, is_new] = transposed_.try_emplace(weight.id());
  if (is_new) {
    const ir::Axes swap = ir::moving_order(weight.rank(), weight.rank() - 1, weight.rank() - 2);
    entry->second =
        outliner_.add_buffer({Kind::kWeight, {weight.dtype(), ir::permuted(weight.shape(), swap)}}).permuted(swap);
    plan_.weights.push_back({entry->second.buffer, *weight.as<ir::Weight>(), true});
  }
  return entry->second;
}

void Lowering::copy(ir::Value value, const plan::View& from, const plan::View& to) {
  lower_fused(*this, Stage{{{}, {{value, from}}, to}});
}

plan::View Lowering::dense_copy(ir::Value value, const plan::View& view) {
  plan::View dense = temporary({view.dtype, view.shape});
  copy(value, view, dense);
  return dense;
}

void Lowering::only_if(sym::Expr condition, FunctionRef<void()> lower) {
  if (condition == 0) return;
  const sym::Expr outer = std::exchange(condition_, sym::both(condition_, condition));
  lower();
  condition_ = outer;
}

int Lowering::add_fault(std::optional<sym::Expr> size, bool wraps) {
  plan_.faults.push_back({plan_.steps.size(), size, wraps});
  return static_cast<int>(plan_.faults.size()) - 1;
}

void Lowering::add_source(const Source& source) {
  if (texts_.insert(source.text).second) plan_.sources.push_back(source);
}

void Lowering::add(std::unique_ptr<const Step> step, plan::StepInfo info) {
  if (condition_ != 1) step = std::make_unique<ConditionalStep>(condition_, std::move(step));
  info.flops = info.flops * condition_;
  plan_.steps.push_back(std::move(step));
  plan_.io_buffers.push_back(std::exchange(io_buffers_, {}));
  outliner_.add_step(std::move(info));
}

void Lowering::add_control(const plan::Task& task) {
  plan::Task control = task;
  auto& [value, predicate] = control.operands.front();
  if (constant_in(predicate)) predicate = dense_copy(value, predicate);
  outliner_.add_control(control);
}

Plan Lowering::finish() && {
  static_cast<plan::Outline&>(plan_) = std::move(outliner_).finish();
  for (const int index : plan_.used) {
    const plan::Buffer& held = plan_.buffers[index];
    if (held.kind == Kind::kWeight && held.source)
      plan_.weights.push_back({index, *held.source.as<ir::Weight>(), false});
  }
  return std::move(plan_);
}

}  // namespace lowbeam::cuda
