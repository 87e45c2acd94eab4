#include "plan/schedule.h"

#include <algorithm>

#include "base/error.h"

namespace lowbeam::plan {
namespace {

class Scheduler {
 public:
  explicit Scheduler(const ir::Graph& graph)
      : graph_(graph), uses_(ir::count_uses(graph)), wishes_(graph), views_(graph) {}

  Schedule run() && {
    for (const Value input : graph_.inputs) views_[input] = allocate(Buffer::Kind::kInput, input.type());
    std::vector<View> outputs;
    for (const Value output : graph_.outputs) {
      outputs.push_back(allocate(Buffer::Kind::kOutput, output.type()));
      if (!wishes_[output]) wishes_[output] = outputs.back();
    }
    std::for_each(graph_.nodes.rbegin(), graph_.nodes.rend(), [this](Value node) { wish_for_operands(node); });

    std::vector<Group> groups = fuse(graph_);
    auto group = groups.begin();
    for (const Value node : graph_.nodes) {
      if (group != groups.end() && group->root() == node) {
        compute(std::move(*group++));
      } else {
        locate(node);
      }
    }
    for (size_t i = 0; i < outputs.size(); ++i) copy(graph_.outputs[i], outputs[i]);
    return std::move(schedule_);
  }

 private:
  View allocate(Buffer::Kind kind, const ir::Type& type, Value source = {}) {
    schedule_.buffers.push_back({kind, type, source});
    return View::dense(static_cast<int>(schedule_.buffers.size()) - 1, type);
  }

  /// Where the node's result should go.
  View destination(Value node) {
    std::optional<View>& wish = wishes_[node];
    if (!wish) wish = allocate(Buffer::Kind::kScratch, node.type());
    return *wish;
  }

  void for_each_part(Value concat, const auto& visit) {
    const View whole = destination(concat);
    const int axis = concat.as<ir::Concat>()->axis;
    Expr start = 0;
    for (const Value part : concat.inputs()) {
      visit(part, whole.sliced({axis, start, part.size(axis)}));
      start = start + part.size(axis);
    }
  }

  /// Tells the node's operands where to put themselves so that the node costs nothing. It is only a wish: an operand
  /// that is not computed, such as an input, stays where it is.
  void wish_for_operands(Value node) {
    const auto wish = [this](Value operand, const std::optional<View>& view) {
      if (uses_[operand] == 1) wishes_[operand] = view;
    };
    if (node.is<ir::Concat>()) {
      for_each_part(node, wish);
    } else if (const auto* permute = node.as<ir::Permute>();
               permute != nullptr && permute->order.back() == node.rank() - 1) {
      wish(node.input(),
           destination(node).permuted(ir::inverse_of(permute->order)));  // whole rows move, which is cheap
    } else if (const std::optional<View>& own = wishes_[node]; own && node.is<ir::Reshape>()) {
      wish(node.input(), own->reshaped(node.input().shape()));
    }
  }

  void compute(Group group) {
    Task task{std::move(group), {}, {}};
    for (const Value member : task.group.members) {
      for (const Value input : member.inputs()) {
        const bool is_listed = std::ranges::count(task.operands, input, &std::pair<Value, View>::first) != 0;
        if (!is_listed && views_[input].buffer >= 0) task.operands.emplace_back(input, views_[input]);
      }
    }
    task.result = views_[task.group.root()] = destination(task.group.root());
    schedule_.tasks.push_back(std::move(task));
  }

  /// Finds the place of a node that computes nothing. A node inside a group has none.
  void locate(Value node) {
    if (node.is<ir::Weight>()) {
      views_[node] = allocate(Buffer::Kind::kWeight, node.type(), node);
    } else if (node.is<ir::Constant>()) {
      const int buffer = allocate(Buffer::Kind::kConstant, {node.dtype(), {}}, node).buffer;
      views_[node] = {buffer, node.dtype(), node.shape(), std::vector<Expr>(node.rank(), 0), 0};
    } else if (node.is<ir::Concat>()) {
      for_each_part(node, [this](Value part, const View& place) { copy(part, place); });
      views_[node] = destination(node);
    } else if (ir::is_view(node.op())) {
      const std::optional<View> view = views_[node.input()].after(node);
      views_[node] = view ? *view : reshape_by_copy(node);
    }
  }

  View reshape_by_copy(Value node) {
    const Value source = node.input();
    View result = destination(node);
    if (!result.reshaped(source.shape())) result = allocate(Buffer::Kind::kScratch, node.type());
    const std::optional<View> as_source = result.reshaped(source.shape());
    copy(source, as_source.value_or(View::dense(result.buffer, source.type())));
    return result;
  }

  void copy(Value value, const View& to) {
    if (views_[value] != to) schedule_.tasks.push_back({{}, {{value, views_[value]}}, to});
  }

  const ir::Graph& graph_;
  ir::PerValue<int> uses_;
  ir::PerValue<std::optional<View>> wishes_;
  ir::PerValue<View> views_;
  Schedule schedule_;
};

}  // namespace

const View& Task::view_of(Value operand) const {
  const auto found = std::ranges::find(operands, operand, &std::pair<Value, View>::first);
  if (found == operands.end()) bug("{} is not in memory", ir::name_of(operand.op()));
  return found->second;
}

Value Task::headline() const {
  if (group.members.empty()) return operands.front().first;
  return group.product ? group.product : group.root();
}

Schedule schedule(const ir::Graph& graph) { return Scheduler(graph).run(); }

}  // namespace lowbeam::plan
