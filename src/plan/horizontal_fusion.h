// Horizontal fusion of matmuls that share their left operand, such as the Q, K and V or the gate and up projections.
#pragma once

#include <vector>

#include "plan/schedule.h"

namespace lowbeam::plan {

/// Tasks whose results have the same shape. A task may read the results of earlier ones, but only elementwise.
using Band = std::vector<Task>;

/// Independent bands, which one parallel loop can run together. If there is more than one task, all are matmuls with
/// the same left operand.
using HorizontalGroup = std::vector<Band>;

/// Moves each such matmul up to the first one with the same left operand, if that is close and dependencies allow it.
std::vector<HorizontalGroup> fuse_horizontally(std::vector<Task> tasks);

}  // namespace lowbeam::plan
