#pragma once

#include "plan/schedule.h"

namespace lowbeam::plan {

/// A buffer that lasts, such as a cache or a loop's variable, and the buffer in which its next value is made.
struct Update {
  View persistent;
  View next;
};

/// The tasks from `first` on make the next value. Has them make it in the lasting buffer itself, if none of them reads
/// the old value after that has begun; what they would copy from old to new is then there already. Says if it did.
bool update_in_place(std::vector<Task>& tasks, size_t first, const Update& update);

}  // namespace lowbeam::plan
