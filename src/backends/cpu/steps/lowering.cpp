#include "backends/cpu/steps/lowering.h"

#include <algorithm>

#include "backends/cpu/integer_layers.h"
#include "backends/cpu/steps/quantized_operand.h"
#include "base/text.h"
#include "ir/quantization.h"
#include "passes/quantize/dequantized.h"

namespace lowbeam::cpu {

namespace {

using Kind = plan::Buffer::Kind;

std::string prefix_of(const plan::Task& task) {
  const std::string_view arithmetic = task.group.matmul ? arithmetic_of(task.group.matmul) : "float";
  return arithmetic == "float" ? "" : std::string(arithmetic) + ":";
}

}  // namespace

Lowering::Lowering(const ir::Graph& graph, std::vector<plan::Buffer> buffers)
    : graph_(graph),
      outliner_(graph, std::move(buffers)),
      is_batch_invariant_(std::ranges::any_of(graph.nodes, &ir::Value::is<ir::PagedAttention>)) {
  plan_.kernels =
      Kernels::select(passes::has_bytes(graph), std::ranges::count(graph.nodes, DType::kBF16, &ir::Value::dtype) != 0);
}

Size Lowering::size(sym::Expr expr) {
  const auto [entry, is_new] = sizes_.emplace(expr, static_cast<Size>(plan_.sizes.size()));
  if (is_new) plan_.sizes.push_back(expr);
  return entry->second;
}

Matrices Lowering::matrices(const plan::View& view) {
  outliner_.use(view.buffer);
  buffers_of_steps_.back().insert(view.buffer);
  const auto axis = [&](int index) -> Matrices::Axis {
    // The stride of an axis of size 1 is never used, and kernels are fastest with a stride of 1.
    if (index < 0 || view.shape[index] == 1) return {size(1), size(index == view.rank() - 1 ? 1 : 0)};
    return {size(view.shape[index]), size(view.strides[index])};
  };
  Matrices matrices{view.buffer, view.dtype, size(view.offset), {}, axis(view.rank() - 2), axis(view.rank() - 1)};
  for (int index = view.rank() - 3; index >= 0; --index) matrices.stack.push_back(axis(index));
  return matrices;
}

plan::View Lowering::temporary(const ir::Type& type) { return outliner_.add_buffer({Kind::kScratch, type}); }

int Lowering::packed(ir::Value weight, Layout layout) {
  const auto [entry, is_new] = packed_by_value_.emplace(std::pair(weight.id(), layout), 0);
  if (is_new) {
    entry->second = outliner_.add_buffer({Kind::kWeight, weight.type(), weight}).buffer;
    plan_.weights.push_back({entry->second, *weight.as<ir::Weight>(), layout});
  }
  buffers_of_steps_.back().insert(entry->second);
  return entry->second;
}

std::optional<Layout> Lowering::layout_for_matmuls(ir::Value weight) const {
  for (const ir::Value node : graph_.nodes) {
    if (!node.is<ir::MatMul>()) continue;
    const ir::Value right = node.input(1);
    if (right == weight) return Layout::kPanels;
    if (!ir::is_fused_operand(right) || std::ranges::count(right.inputs(), weight) == 0) continue;
    return right.input() == weight ? layout_of_integers(node) : Layout::kPanels;
  }
  return std::nullopt;
}

void Lowering::add(std::unique_ptr<const Step> step, const plan::Task& task, sym::Expr flops,
                   const std::string& method) {
  plan::StepInfo info = plan::StepInfo::of(task, flops);
  info.kernel.insert(0, method + prefix_of(task));
  add_step(std::move(step), std::move(info));
}

void Lowering::add(std::unique_ptr<const Step> step, const plan::HorizontalGroup& group, sym::Expr flops) {
  plan::StepInfo info = plan::StepInfo::of(group[0][0], flops);
  for (const plan::Band& band : group) {
    for (const plan::Task& task : band) info.cover(task);
  }
  const auto name_of_band = [](const plan::Band& band) { return join(band, std::mem_fn(&plan::Task::name), "+"); };
  info.kernel = prefix_of(group[0][0]) + join(group, name_of_band, "|");
  add_step(std::move(step), std::move(info));
}

void Lowering::add_step(std::unique_ptr<const Step> step, plan::StepInfo info) {
  plan_.steps.push_back(std::move(step));
  outliner_.add_step(std::move(info));
  buffers_of_steps_.emplace_back();
}

void Lowering::list_weights_of_steps() {
  buffers_of_steps_.pop_back();
  for (const plan::Segment& segment : plan_.segments) {
    buffers_of_steps_.push_back(segment.predicate ? std::set{segment.predicate->buffer} : std::set<int>());
  }
  std::unordered_map<int, int> weight_in;
  for (int weight = 0; weight < std::ssize(plan_.weights); ++weight) weight_in[plan_.weights[weight].buffer] = weight;
  for (const std::set<int>& buffers : buffers_of_steps_) {
    std::vector<int>& weights = plan_.weights_of_steps.emplace_back();
    for (const int buffer : buffers) {
      if (weight_in.contains(buffer)) weights.push_back(weight_in.at(buffer));
    }
  }
}

void Lowering::add_control(const plan::Task& task) {
  outliner_.add_control(task);
  plan_.size_bounds.push_back(plan_.sizes.size());
  sizes_.clear();  // a segment in a loop may never run, so segments share no sizes
}

Plan Lowering::finish() && {
  static_cast<plan::Outline&>(plan_) = std::move(outliner_).finish();
  plan_.size_bounds.push_back(plan_.sizes.size());
  for (const int index : plan_.used) {
    const plan::Buffer& buffer = plan_.buffers[index];
    if (buffer.kind == Kind::kWeight) plan_.weights.push_back({index, *buffer.source.as<ir::Weight>(), Layout::kDense});
    if (buffer.kind == Kind::kConstant) plan_.constants.push_back({index, buffer.source.as<ir::Constant>()->value});
  }
  list_weights_of_steps();
  return std::move(plan_);
}

}  // namespace lowbeam::cpu
