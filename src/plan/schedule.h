// From a legal graph to a list of passes over memory. This is the part of planning that holds for any device.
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
  /// It holds one dense array of this type.
  ir::Type type;
  /// The node that a weight or constant buffer holds.
  Value source{};
};

/// One fusion group, or, if it has no members, a copy of its only operand.
struct Task {
  /// A task that is not work has a control node as its member, and reads a single element: a size, or whether its
  /// loop takes another turn.
  enum class Role : uint8_t { kWork, kBindSize, kLoopStart, kLoopEnd };

  Group group;
  /// The values that the members read from memory.
  std::vector<std::pair<Value, View>> operands;
  /// That of a scatter holds the base already.
  View result;
  Role role = Role::kWork;

  const View& view_of(Value operand) const;
  /// The node that says most about the task: its matmul, or its last.
  Value headline() const;
  /// "matmul+add+gelu"
  std::string name() const;
};

struct Schedule {
  /// First the graph's inputs, then its outputs, in their order. An input that is written to gets its new value in
  /// its own buffer, so that value is not among the outputs.
  std::vector<Buffer> buffers;
  std::vector<Task> tasks;
};

/// Views become strides in their readers. A value is written where it is wanted next if it can be: into an output,
/// into its part of a concat, or already permuted. Tasks take operands and results of any strides.
Schedule schedule(const ir::Graph& graph, Epilogues epilogues);

}  // namespace lowbeam::plan
