// Products of one matrix with several weights, as for queries, keys and values, or for a gate and what it gates.
#pragma once

#include <vector>

#include "plan/schedule.h"

namespace lowbeam::plan {

/// Tasks with results of one shape. Each may read those before it, but only at the element that it is computing.
using Band = std::vector<Task>;

/// Bands that have nothing to do with each other, so that one parallel loop can run them all. If there is more than
/// one task, all are matmuls of the same left factor.
using HorizontalGroup = std::vector<Band>;

/// Moves each such product up to its first sibling, if that is near and nothing in between is in the way.
std::vector<HorizontalGroup> fuse_horizontally(std::vector<Task> tasks);

}  // namespace lowbeam::plan
