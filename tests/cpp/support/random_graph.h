#pragma once

#include "support/graphs.h"

namespace lowbeam::testing {

/// Generates a graph from every kind of node, which is valid for all values of the sizes `batch` and `length`. Its
/// floats have this dtype. It avoids operations that magnify rounding errors without bound, such as comparing computed
/// floats.
Graph random_graph(Random& random, DType floats, int steps);

}  // namespace lowbeam::testing
