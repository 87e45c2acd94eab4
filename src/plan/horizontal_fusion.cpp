#include "plan/horizontal_fusion.h"

#include <algorithm>

#include "ir/quantization.h"

namespace lowbeam::plan {
namespace {

/// A task moves past at most this many others, because computing a result earlier extends its buffer's lifetime.
constexpr size_t kMaxDistance = 12;

/// The left operand if the task is a matmul with a weight, and null otherwise.
Value shared_left_operand(const Task& task) {
  const Value matmul = task.group.matmul;
  if (!matmul || !matmul.is<ir::MatMul>()) return {};
  const Value right = ir::is_fused_operand(matmul.input(1)) ? matmul.input(1).input() : matmul.input(1);
  return right.is<ir::Weight>() && right.rank() == 2 ? matmul.input(0) : Value();
}

bool reads(const Task& task, int buffer) {
  return std::ranges::any_of(task.operands, [&](const auto& operand) { return operand.second.buffer == buffer; });
}

bool overwrites(const Task& later, const Task& earlier) {
  return later.result.buffer == earlier.result.buffer || reads(earlier, later.result.buffer);
}

bool reads_elementwise(const Task& later, const Task& earlier) {
  return later.result.shape == earlier.result.shape && std::ranges::all_of(later.operands, [&](const auto& operand) {
           return operand.second.buffer != earlier.result.buffer ||
                  (operand.second == earlier.result && operand.first != shared_left_operand(later));
         });
}

/// The index of the band that the task can join. `group.size()` means a new band.
std::optional<size_t> band_for(const HorizontalGroup& group, const Task& task) {
  size_t found = group.size();
  for (size_t band = 0; band < group.size(); ++band) {
    for (const Task& member : group[band]) {
      if (overwrites(task, member)) return std::nullopt;
      if (!reads(task, member.result.buffer)) continue;
      if (!reads_elementwise(task, member) || found < band) return std::nullopt;
      found = band;
    }
  }
  return found;
}

}  // namespace

std::vector<HorizontalGroup> fuse_horizontally(std::vector<Task> tasks) {
  std::vector<HorizontalGroup> groups;
  std::vector<bool> has_moved(tasks.size());
  for (size_t first = 0; first < tasks.size(); ++first) {
    if (has_moved[first]) continue;
    const Value left = shared_left_operand(tasks[first]);
    HorizontalGroup& group = groups.emplace_back(1);
    group[0].push_back(std::move(tasks[first]));

    std::vector<const Task*> passed;
    for (size_t next = first + 1; left && next < tasks.size() && passed.size() < kMaxDistance; ++next) {
      if (has_moved[next]) continue;
      Task& task = tasks[next];
      if (task.role != Task::Role::kWork) break;
      const auto is_in_the_way = [&](const Task* other) {
        return overwrites(task, *other) || reads(task, other->result.buffer);
      };
      const bool may_move = shared_left_operand(task) == left && std::ranges::none_of(passed, is_in_the_way);
      if (const std::optional<size_t> band = may_move ? band_for(group, task) : std::nullopt) {
        group.resize(std::max(group.size(), *band + 1));
        group[*band].push_back(std::move(task));
        has_moved[next] = true;
      } else {
        passed.push_back(&task);
      }
    }
  }
  return groups;
}

}  // namespace lowbeam::plan
