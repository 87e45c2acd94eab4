// Turns a legal graph into a list of tasks, each one pass over memory. This part of planning is device-independent.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "plan/fusion.h"
#include "plan/view.h"

namespace lowbeam::plan {

struct Buffer {
  enum class Kind : uint8_t { kInput, kOutput, kWeight, kConstant, kScratch };

  Kind kind;
  /// The buffer holds one dense array of this type.
  ir::Type type;
  /// The node that a weight or constant buffer holds.
  Value source{};
};

/// One fusion group, or, if it has no members, a copy of its only operand.
struct Task {
  /// Any role but `kWork` marks a control task. Its member is a control node, and it reads a single element: a size, or
  /// whether its loop runs another iteration.
  enum class Role : uint8_t { kWork, kBindSize, kLoopStart, kLoopEnd };

  Group group;
  /// The values that the members read from memory.
  std::vector<std::pair<Value, View>> operands;
  /// For an `ir::is_update`, the result already holds the first operand when the task starts.
  View result;
  Role role = Role::kWork;

  const View& view_of(Value operand) const;
  /// The node that best describes the task: its matmul if it has one, and otherwise its root.
  Value headline() const;
  /// For example, "matmul+add+gelu".
  std::string name() const;
};

struct Schedule {
  /// The graph's inputs come first and its outputs next, both in order. A mutated input is updated in its own buffer,
  /// so its new value has no output buffer.
  std::vector<Buffer> buffers;
  std::vector<Task> tasks;
};

/// Views become strides in the tasks that read them. Where possible, a value is written directly where its user needs
/// it: into an output, into its part of a concat, or already permuted. Tasks must accept any strides.
Schedule schedule(const ir::Graph& graph, Epilogues epilogues);

}  // namespace lowbeam::plan
