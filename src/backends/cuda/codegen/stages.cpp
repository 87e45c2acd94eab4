#include "backends/cuda/codegen/stages.h"

#include <algorithm>
#include <optional>

#include "ir/shapes.h"

namespace lowbeam::cuda {
namespace {

using plan::Task;
using plan::View;
using sym::Expr;

/// These bound the registers of a kernel, and how much longer the operands of a producer must be kept.
constexpr size_t kMaxStages = 8;
constexpr size_t kMaxMembers = 40;
constexpr size_t kMaxDistance = 32;

bool is_copy(const Task& task) { return task.role == Task::Role::kWork && task.group.members.empty(); }

/// Two views as one, if `second` continues `first` along the axis.
std::optional<View> side_by_side(View first, const View& second, int axis) {
  if (first.shape[axis] == 1) first.strides[axis] = second.strides[axis];
  const Expr length = first.shape[axis];
  first.shape[axis] = length + second.shape[axis];
  return first.sliced({axis, length, second.shape[axis]}) == second ? std::optional(first) : std::nullopt;
}

/// A roll is a concat of the end of an axis and its start, which makes two copies.
std::optional<Stage> as_roll(const Task& first, const Task& second) {
  if (!is_copy(first) || !is_copy(second) || first.result.rank() != second.result.rank()) return std::nullopt;
  for (int axis = 0; axis + 1 < first.result.rank(); ++axis) {
    const std::optional<View> to = side_by_side(first.result, second.result, axis);
    const std::optional<View> from = side_by_side(second.operands[0].second, first.operands[0].second, axis);
    if (!to || !from || to->buffer == from->buffer) continue;
    return Stage{{{}, {{first.operands[0].first, *from}}, *to}, axis, second.result.shape[axis]};
  }
  return std::nullopt;
}

std::vector<Stage> with_rolls_joined(std::vector<Task> tasks) {
  std::vector<Stage> stages;
  for (size_t i = 0; i < tasks.size(); ++i) {
    std::optional<Stage> roll = i + 1 < tasks.size() ? as_roll(tasks[i], tasks[i + 1]) : std::nullopt;
    stages.push_back(roll ? std::move(*roll) : Stage{std::move(tasks[i])});
    if (roll) ++i;
  }
  return stages;
}

/// The order of axes in which a view is dense and starts its buffer, if there is one that keeps the last axis last.
std::optional<ir::Axes> dense_order(const View& view) {
  if (view.rank() == 0 || view.strides.back() != 1 || view.offset != 0) return std::nullopt;
  ir::Axes order = ir::all_axes(view.rank());
  Expr stride = view.shape.back();
  for (auto place = order.rbegin() + 1; place != order.rend(); stride = stride * view.shape[*place++]) {
    const auto next = std::find_if(place, order.rend(),
                                   [&](int axis) { return view.shape[axis] == 1 || view.strides[axis] == stride; });
    if (next == order.rend()) return std::nullopt;
    std::rotate(place, next, next + 1);
  }
  return order;
}

bool reads_whole_rows(const View& view, Expr length) {
  const auto is_in_rows = [&](Expr elements) { return sym::exact_quotient(elements, length).has_value(); };
  return view.rank() > 0 && view.shape.back() == length && view.strides.back() == 1 && is_in_rows(view.offset) &&
         std::all_of(view.strides.begin(), view.strides.end() - 1, is_in_rows);
}

bool repeats_rows(const View& view) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] == 0 && view.shape[axis] != 1) return true;
  }
  return false;
}

/// Whether computing an element again costs about as little as loading it.
bool is_cheap(const Stage& stage) {
  const auto is_simple = [](ir::Value node) {
    return node.is<ir::Cast>() || node.is(BinaryKind::kAdd) || node.is(BinaryKind::kMul);
  };
  const std::vector<ir::Value>& members = stage.task.group.members;
  return stage.producers.empty() && members.size() <= 2 && std::ranges::all_of(members, is_simple);
}

/// How many operands of the stage's kernel are read from this buffer in memory.
int reads_of(const Stage& root, int buffer) {
  int count = 0;
  for (const Stage* stage : root.flattened()) {
    for (const auto& [value, view] : stage->task.operands) {
      count += view.buffer == buffer && stage->producer_of(view) == nullptr ? 1 : 0;
    }
  }
  return count;
}

std::vector<int> written_by(const Stage& root) {
  std::vector<int> buffers;
  for (const Stage* stage : root.flattened()) {
    if (stage->is_stored) buffers.push_back(stage->task.result.buffer);
  }
  return buffers;
}

bool fit_in_one_kernel(const Stage& a, const Stage& b) {
  size_t stages = 0;
  size_t members = 0;
  for (const Stage* root : {&a, &b}) {
    for (const Stage* stage : root->flattened()) ++stages, members += stage->task.group.members.size();
  }
  return stages <= kMaxStages && members <= kMaxMembers;
}

/// Whether running one kernel beside or after the other could change what either reads.
bool conflict(const Stage& a, const Stage& b, int handed_over = -1) {
  const auto spoils = [&](const Stage& writer, const Stage& reader) {
    return std::ranges::any_of(written_by(writer),
                               [&](int buffer) { return reads_of(reader, buffer) > (buffer == handed_over ? 1 : 0); });
  };
  return spoils(a, b) || spoils(b, a);
}

class Inliner {
 public:
  Inliner(const std::vector<plan::Buffer>& buffers, const std::vector<Stage>& stages)
      : buffers_(buffers), readers_(buffers.size()), writers_(buffers.size()) {
    for (const Stage& stage : stages) {
      for (const auto& [value, view] : stage.task.operands) ++readers_[view.buffer];
      if (stage.task.role == Task::Role::kWork) ++writers_[stage.task.result.buffer];
    }
  }

  void add(Stage stage) {
    if (is_fused(stage.task)) {
      for (size_t i = stage.task.operands.size(); i-- > 0;) inline_producer(stage, stage.task.operands[i].second);
    }
    kernels_.push_back(std::move(stage));
  }

  std::vector<Stage> finish() && { return std::move(kernels_); }

 private:
  /// The recent kernel that writes this buffer, if it can be put off until the consumer runs.
  std::optional<size_t> movable_writer(int buffer, const Stage& consumer) const {
    if (buffers_[buffer].kind != plan::Buffer::Kind::kScratch || writers_[buffer] != 1) return std::nullopt;
    for (size_t distance = 1; distance <= std::min(kernels_.size(), kMaxDistance); ++distance) {
      const size_t i = kernels_.size() - distance;
      const Stage& writer = kernels_[i];
      if (writer.task.role != Task::Role::kWork) break;
      if (writer.task.result.buffer != buffer) continue;
      const auto is_in_the_way = [&](const Stage& other) { return conflict(writer, other); };
      const bool is_free = is_fused(writer.task) && !conflict(writer, consumer, buffer) &&
                           std::ranges::none_of(std::span(kernels_).subspan(i + 1), is_in_the_way);
      return is_free ? std::optional(i) : std::nullopt;
    }
    return std::nullopt;
  }

  void inline_producer(Stage& consumer, const View& operand) {
    const std::optional<size_t> index = movable_writer(operand.buffer, consumer);
    if (!index) return;
    Stage& producer = kernels_[*index];
    const View& result = producer.task.result;
    const std::optional<ir::Axes> order = dense_order(result);
    if (!order || !reads_whole_rows(operand, result.shape.back()) || !fit_in_one_kernel(producer, consumer)) return;
    const bool is_shared = readers_[operand.buffer] > 1;
    const bool reads_each_row_once =
        !repeats_rows(operand) && sym::product(operand.shape) == sym::product(result.shape);
    if (!reads_each_row_once && (is_shared || written_by(producer).size() > 1)) return;
    if (repeats_rows(operand) && !is_cheap(producer)) return;

    producer.is_stored = is_shared;
    producer.task.result = result.permuted(*order);
    for (auto& [value, view] : producer.task.operands) view = view.permuted(*order);
    if (producer.rolled_axis >= 0) producer.rolled_axis = ir::inverse_of(*order)[producer.rolled_axis];
    consumer.producers.push_back(std::move(producer));
    kernels_.erase(kernels_.begin() + static_cast<std::ptrdiff_t>(*index));
  }

  const std::vector<plan::Buffer>& buffers_;
  std::vector<int> readers_;
  std::vector<int> writers_;
  std::vector<Stage> kernels_;
};

}  // namespace

const Stage* Stage::producer_of(const View& operand) const {
  const auto writes_it = [&](const Stage& producer) { return producer.task.result.buffer == operand.buffer; };
  const auto found = std::ranges::find_if(producers, writes_it);
  return found == producers.end() ? nullptr : &*found;
}

std::vector<const Stage*> Stage::flattened() const {
  std::vector<const Stage*> stages;
  for (const Stage& producer : producers) std::ranges::copy(producer.flattened(), std::back_inserter(stages));
  stages.push_back(this);
  return stages;
}

bool is_fused(const Task& task) {
  if (task.role != Task::Role::kWork || task.group.matmul) return false;
  const ir::Value root = task.headline();
  return is_copy(task) || task.group.works_on_rows() || ir::is_elementwise(root.op()) || root.is<ir::Iota>() ||
         root.is<ir::SizeValue>();
}

std::vector<Stage> inline_producers(const std::vector<plan::Buffer>& buffers, std::vector<Task> tasks) {
  std::vector<Stage> stages = with_rolls_joined(std::move(tasks));
  Inliner inliner(buffers, stages);
  for (Stage& stage : stages) inliner.add(std::move(stage));
  return std::move(inliner).finish();
}

}  // namespace lowbeam::cuda
