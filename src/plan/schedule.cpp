#include "plan/schedule.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "ir/quantization.h"
#include "plan/in_place.h"

namespace lowbeam::plan {
namespace {

class Scheduler {
 public:
  explicit Scheduler(const ir::Graph& graph)
      : graph_(graph),
        loops_(graph),
        uses_(ir::count_uses(graph)),
        stages_(graph),
        groups_(graph),
        placements_(graph),
        views_(graph),
        next_buffers_(graph) {}

  Schedule run(Epilogues epilogues) && {
    for (const Value input : graph_.inputs) views_[input] = allocate(Buffer::Kind::kInput, input.type());
    const std::vector<Value> written = ir::written_inputs(graph_);
    const std::span results = std::span(graph_.outputs).first(graph_.outputs.size() - written.size());
    const std::span new_values = std::span(graph_.outputs).last(written.size());
    std::vector<View> outputs;
    for (const Value output : results) {
      outputs.push_back(allocate(Buffer::Kind::kOutput, output.type()));
      if (!placements_[output]) placements_[output] = outputs.back();
    }
    place_updates(written, new_values);

    number_stages(ir::Loops::kOutside);
    std::for_each(graph_.nodes.rbegin(), graph_.nodes.rend(), [this](Value node) { place_operands(node); });
    for (const Group& group : fuse(graph_, loops_, epilogues)) groups_[group.root()] = group;
    schedule_body(ir::Loops::kOutside);
    for (size_t i = 0; i < outputs.size(); ++i) copy(results[i], outputs[i]);
    update(written, new_values, 0);
    return std::move(schedule_);
  }

 private:
  /// A stage is a run of nodes within which no data-dependent size is bound, and no loop starts or ends.
  void number_stages(int loop) {
    for (const Value node : loops_.body(loop)) {
      if (const auto* inner = node.as<ir::Loop>()) {
        ++stage_;
        number_stages(inner->loop);
      }
      if (node.is<ir::Loop>() || node.is<ir::BindSize>()) ++stage_;
      stages_[node] = stage_;
    }
  }

  void schedule_body(int loop) {
    for (const Value node : loops_.body(loop)) {
      if (!groups_[node].members.empty()) {
        compute(std::move(groups_[node]));
      } else if (node.is<ir::Loop>()) {
        schedule_loop(node);
      } else if (node.is<ir::BindSize>()) {
        views_[node] = views_[node.input()];
        add_control(node, Task::Role::kBindSize);
      } else {
        locate(node);
      }
    }
  }

  void schedule_loop(Value loop) {
    const std::vector<Value> carried = ir::carried_by(loop);
    const std::vector<Value> next = ir::next_of(loop);
    for (size_t i = 0; i < carried.size(); ++i) {
      const Value initial = carried[i].input();
      views_[carried[i]] = next[i] == carried[i] ? views_[initial] : allocate(Buffer::Kind::kScratch, initial.type());
      copy(initial, views_[carried[i]]);
    }
    add_control(loop, Task::Role::kLoopStart);
    const size_t first_task = schedule_.tasks.size();
    schedule_body(loop.as<ir::Loop>()->loop);
    update(carried, next, first_task);
    add_control(loop, Task::Role::kLoopEnd);
  }

  void add_control(Value node, Task::Role role) {
    schedule_.tasks.push_back({{{node}, {}}, {{node.input(), views_[node.input()]}}, {}, role});
  }

  void place_updates(std::span<const Value> persistent, std::span<const Value> next) {
    for (size_t i = 0; i < persistent.size(); ++i) {
      next_buffers_[persistent[i]] = allocate(Buffer::Kind::kScratch, next[i].type());
      if (!placements_[next[i]] && loops_.home(next[i]) == loops_.home(persistent[i])) {
        placements_[next[i]] = next_buffers_[persistent[i]];
      }
      is_update_.insert(next[i].id());
    }
  }

  /// Assigns inputs or loop-carried values their next values simultaneously, since one may be computed from another.
  void update(std::span<const Value> persistent, std::span<const Value> next, size_t first_task) {
    for (size_t i = 0; i < persistent.size(); ++i) {
      if (next[i] != persistent[i]) copy(next[i], next_buffers_[persistent[i]]);
    }
    std::vector<Task> copies;
    for (size_t i = 0; i < persistent.size(); ++i) {
      const Update buffers{views_[persistent[i]], next_buffers_[persistent[i]]};
      if (next[i] == persistent[i] || update_in_place(schedule_.tasks, first_task, buffers)) continue;
      copies.push_back({{}, {{next[i], buffers.next}}, buffers.persistent});
    }
    schedule_.tasks.insert(schedule_.tasks.end(), copies.begin(), copies.end());
  }

  View allocate(Buffer::Kind kind, const ir::Type& type, Value source = {}) {
    schedule_.buffers.push_back({kind, type, source});
    return View::dense(static_cast<int>(schedule_.buffers.size()) - 1, type);
  }

  /// Where the node's result should go.
  View destination(Value node) {
    std::optional<View>& placement = placements_[node];
    if (!placement) placement = allocate(Buffer::Kind::kScratch, node.type());
    return *placement;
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

  /// Whether a part that has other users may lie in the concat's buffer. Nothing overwrites it there, and the parts of
  /// a concat of channels keep their dense rows.
  bool can_share_with_concat(Value part, Value node) const {
    /// The whole buffer is live from the first part on, which would waste memory on a long skip connection.
    constexpr int kMaxNodesApart = 64;
    return node.op() == ir::Op(ir::Concat{node.rank() - 1}) && concat_buffers_.contains(placements_[node]->buffer) &&
           node.id() - part.id() <= kMaxNodesApart;
  }

  /// Whether all else that reads the cache which this node updates is attention, and has run by then.
  bool is_last_use_of_cache(Value write) const {
    const Value cache = write.input();
    const auto position = [&](Value node) { return std::ranges::lower_bound(graph_.nodes, node.id(), {}, &Value::id); };
    const auto reads_it = [&](Value node) { return node.is<ir::PagedAttention>() && node.input(1) == cache; };
    return uses_[cache] == 1 + std::count_if(position(cache), position(write), reads_it);
  }

  /// Asks the node's operands to write their results where the node needs no copy. This is only a request: an operand
  /// that is not computed, such as an input, stays where it is.
  void place_operands(Value node) {
    // Other users may read an updated cache in place, because nothing writes there afterwards.
    const bool may_share = is_update_.contains(node.id()) && ir::is_view(node.op());
    const auto place = [&](Value operand, const std::optional<View>& view) {
      const bool is_shareable = may_share || can_share_with_concat(operand, node);
      const bool is_free = uses_[operand] == 1 || (is_shareable && !placements_[operand]);
      if (is_free && stages_[operand] == stages_[node]) placements_[operand] = view;
    };
    if (node.is<ir::Loop>()) {
      place_updates(ir::carried_by(node), ir::next_of(node));
    } else if (node.is<ir::Scatter>()) {
      concat_buffers_.erase(destination(node).buffer);  // it overwrites whatever is placed there from now on
      place(node.input(0), destination(node));
    } else if (node.is<ir::WriteCache>()) {
      const Value older = node.input();
      if (is_last_use_of_cache(node) && stages_[older] == stages_[node]) placements_[older] = destination(node);
    } else if (node.is<ir::Concat>()) {
      if (!placements_[node]) concat_buffers_.insert(destination(node).buffer);
      for_each_part(node, place);
    } else if (const auto* permute = node.as<ir::Permute>();
               permute != nullptr && permute->order.back() == node.rank() - 1) {
      place(node.input(),
            destination(node).permuted(ir::inverse_of(permute->order)));  // whole rows move, which is cheap
    } else if (const std::optional<View>& own = placements_[node]; own && node.is<ir::Reshape>()) {
      place(node.input(), own->reshaped(node.input().shape()));
    }
  }

  void compute(Group group) {
    Task task{std::move(group), {}, {}};
    for (const Value member : task.group.members) {
      if (ir::is_update(member.op())) copy(member.input(0), destination(member));
      for (const Value input : std::span(member.inputs()).subspan(ir::is_update(member.op()) ? 1 : 0)) {
        add_operand(task, input);
      }
    }
    task.result = views_[task.group.root()] = destination(task.group.root());
    schedule_.tasks.push_back(std::move(task));
  }

  void add_operand(Task& task, Value value) {
    if (ir::is_fused_operand(value)) {
      for (const Value part : value.inputs()) add_operand(task, part);
    }
    const bool is_listed = std::ranges::count(task.operands, value, &std::pair<Value, View>::first) != 0;
    if (!is_listed && views_[value].buffer >= 0) task.operands.emplace_back(value, views_[value]);
  }

  /// Finds the view of a node that computes nothing. Nodes inside a fusion group get no view.
  void locate(Value node) {
    if (node.is<ir::Weight>()) {
      views_[node] = allocate(Buffer::Kind::kWeight, node.type(), node);
    } else if (node.is<ir::Constant>()) {
      const int buffer = allocate(Buffer::Kind::kConstant, {node.dtype(), {}}, node).buffer;
      views_[node] = {buffer, node.dtype(), node.shape(), std::vector<Expr>(node.rank(), 0), 0};
    } else if (node.is<ir::Concat>()) {
      for_each_part(node, [this](Value part, const View& target) { copy(part, target); });
      views_[node] = destination(node);
    } else if (const auto* last = node.as<ir::Final>()) {
      views_[node] = views_[node.input().input(last->index)];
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
  ir::Loops loops_;
  ir::PerValue<int> uses_;
  ir::PerValue<int> stages_;
  int stage_ = 0;
  /// Indexed by each group's root.
  ir::PerValue<Group> groups_;
  ir::PerValue<std::optional<View>> placements_;
  ir::PerValue<View> views_;
  /// The buffer in which the next value of a mutated input or a loop-carried value is computed.
  ir::PerValue<View> next_buffers_;
  std::unordered_set<int> is_update_;
  /// The buffers that were allocated for the result of a concat, and in which no scatter works.
  std::unordered_set<int> concat_buffers_;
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
  return group.matmul ? group.matmul : group.root();
}

std::string Task::name() const {
  if (group.members.empty()) return "copy";
  return join(
      group.members, [](Value node) { return ir::name_of(node.op()); }, "+");
}

Schedule schedule(const ir::Graph& graph, Epilogues epilogues) { return Scheduler(graph).run(epilogues); }

}  // namespace lowbeam::plan
