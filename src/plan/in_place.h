#pragma once

#include "plan/schedule.h"

namespace lowbeam::plan {

/// A persistent buffer, such as a cache or a loop-carried value, and the buffer that its next value is computed in.
struct Update {
  View persistent;
  View next;
};

/// Redirects the tasks from `first` on, which compute the next value, to write straight into the persistent buffer, and
/// drops their copies of unchanged elements. Returns false, and changes nothing, if a task reads the old value once the
/// writing has begun.
bool update_in_place(std::vector<Task>& tasks, size_t first, const Update& update);

}  // namespace lowbeam::plan
