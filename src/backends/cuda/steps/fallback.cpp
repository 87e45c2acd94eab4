#include "backends/cuda/steps/fallback.h"

#include <map>

#include "backends/cuda/runtime/context.h"
#include "backends/cuda/runtime/program.h"
#include "base/checked.h"
#include "passes/simplify/simplify.h"

namespace lowbeam::cuda {
namespace {

using ir::Value;
using plan::View;
using Kind = plan::Buffer::Kind;

/// Builds a graph of the task's nodes, with an input for each operand.
ir::Graph graph_of(const plan::Task& task) {
  ir::Builder b;
  std::map<int, Value> copies;
  for (const auto& [operand, view] : task.operands) {
    copies[operand.id()] = b.input(std::to_string(operand.id()), operand.type());
  }
  for (const Value member : task.group.members) {
    std::vector<Value> inputs = member.inputs();
    for (Value& input : inputs) input = copies.at(input.id());
    copies[member.id()] = b.emit_from(member, inputs);
  }
  return std::move(b).finish({copies.at(task.group.root().id())});
}

}  // namespace

Fallback::Fallback(Lowering& lowering, plan::Task task)
    : task_(std::move(task)),
      libraries_(lowering.libraries() == Libraries::kAll ? Libraries::kPlainMatMuls : Libraries::kNone) {
  const auto borrow = [&](const View& view) {
    plan::Buffer buffer = lowering.buffer(view.buffer);
    if (buffer.kind != Kind::kConstant) buffer.kind = Kind::kInput;
    lowering.use(view.buffer);
    borrowed_.emplace_back(view.buffer, buffer);
  };
  for (const auto& [operand, view] : task_.operands) borrow(view);
  borrow(task_.result);
}

// A schedule assumes dense inputs and outputs, so each becomes a scratch buffer, with a copy from or to the outer view.
Plan Fallback::make() const {
  const ir::Graph graph = passes::simplify(passes::legalize(graph_of(task_), target(libraries_)));
  plan::Schedule schedule = plan::schedule(graph, plan::Epilogues::kNone);
  first_borrowed_ = schedule.buffers.size();
  for (int i = 0; i < std::ssize(borrowed_); ++i) {
    const bool is_result = i == std::ssize(task_.operands);
    View outer = is_result ? task_.result : task_.operands[i].second;
    outer.buffer = static_cast<int>(schedule.buffers.size());
    schedule.buffers.push_back(borrowed_[i].second);
    schedule.buffers[i].kind = Kind::kScratch;
    const View inner = View::dense(i, {outer.dtype, outer.shape});
    if (is_result) {
      schedule.tasks.push_back({{}, {{graph.outputs[0], inner}}, outer});
    } else {
      schedule.tasks.insert(schedule.tasks.begin(), {{}, {{graph.inputs[i], outer}}, inner});
    }
  }
  return make_plan(graph, std::move(schedule), libraries_);
}

Launch Fallback::prepare(Context& context, const sym::Bindings& sizes) const {
  std::call_once(once_, [this] { plan_ = make(); });
  context.gpu().load(plan_.sources);
  const auto program = std::make_shared<const Program>(plan_, plan_.segments.front(), context, sizes);
  // A definition's own indices are never out of range, so its faults need memory but are never read.
  const int64_t faults_at = round_up(program->bytes(), sizeof(Fault));
  const auto start = [this, program, faults_at](const Frame& outer) {
    std::vector<std::byte*> buffers(plan_.buffers.size());
    for (size_t i = 0; i < borrowed_.size(); ++i) buffers[first_borrowed_ + i] = outer.buffers[borrowed_[i].first];
    std::byte* workspace = program->place(outer.workspace, buffers);
    program->start(0, plan_.steps.size(),
                   {outer.stream, buffers, workspace, reinterpret_cast<Fault*>(outer.workspace + faults_at)});
  };
  return {start, faults_at + static_cast<int64_t>(plan_.faults.size() * sizeof(Fault))};
}

}  // namespace lowbeam::cuda
