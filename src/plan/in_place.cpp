#include "plan/in_place.h"

#include <algorithm>

namespace lowbeam::plan {

bool update_in_place(std::vector<Task>& tasks, size_t first, const Update& update) {
  const int persistent = update.persistent.buffer;
  const int next = update.next.buffer;
  const auto keeps_old_elements = [&](const Task& task) {
    if (!task.group.members.empty() || task.result.buffer != next) return false;
    View old = task.result;
    old.buffer = persistent;
    return task.operands.front().second == old;
  };
  const auto begin = tasks.begin() + static_cast<std::ptrdiff_t>(first);
  bool has_begun = false;
  for (const Task& task : std::span(begin, tasks.end())) {
    if (keeps_old_elements(task)) continue;
    has_begun |= task.result.buffer == next;
    const auto is_old = [&](const auto& operand) { return operand.second.buffer == persistent; };
    if (has_begun && std::ranges::any_of(task.operands, is_old)) return false;
  }

  tasks.erase(std::remove_if(begin, tasks.end(), keeps_old_elements), tasks.end());
  for (Task& task : std::span(tasks).subspan(first)) {
    if (task.result.buffer == next) task.result.buffer = persistent;
    for (auto& [value, view] : task.operands) view.buffer = view.buffer == next ? persistent : view.buffer;
  }
  return true;
}

}  // namespace lowbeam::plan
