// Computing a graph in other floats. Its inputs and outputs keep their dtypes.
#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace lowbeam::passes {

/// Whether a pattern, with `*` and `?` as in a shell, matches the path of a module or of one that holds it. The empty
/// pattern stands for the top module's own operators.
bool is_within(const std::string& module, const std::string& pattern);

/// What these modules compute in half precision, they compute in float32, and pass on so to each other.
ir::Graph keep_float32(const ir::Graph& graph, const std::vector<std::string>& patterns);

/// Moves the float32 layers that have weights, and all that follows from them, to `half`, but for the `kept` modules.
/// So what is made from positions or times alone stays float32. A weight that only narrowed nodes read becomes `half`.
ir::Graph downcast_floats(const ir::Graph& graph, DType half, const std::vector<std::string>& kept);

/// Everything in float64, the outputs too: as near to the true answer as a graph gets.
ir::Graph in_float64(const ir::Graph& graph);

}  // namespace lowbeam::passes
