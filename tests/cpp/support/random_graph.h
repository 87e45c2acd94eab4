#pragma once

#include "support/graphs.h"

namespace lowbeam::testing {

/// A graph of every kind of node, over the sizes `batch` and `length`, that is valid for all their values. Its floats
/// have this dtype. It avoids what would magnify rounding errors without bound, such as comparing computed floats.
Graph random_graph(Random& random, DType floats, int steps);

}  // namespace lowbeam::testing
