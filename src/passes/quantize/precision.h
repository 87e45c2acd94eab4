// Changes the floating-point precision that a graph computes in. Its inputs and outputs keep their dtypes.
#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace lowbeam::passes {

/// Whether a glob pattern, with `*` and `?`, matches the path of a module or of one of its ancestors. The empty pattern
/// matches the top module's own operators.
bool is_within(const std::string& module, const std::string& pattern);

/// Makes the matching modules compute in float32 instead of half precision, and pass float32 values to each other.
ir::Graph keep_float32(const ir::Graph& graph, const std::vector<std::string>& patterns);

/// Downcasts the float32 layers that have weights, and everything downstream of them, to `half`, except in the `kept`
/// modules. Values computed only from positions or timesteps therefore stay float32. A weight becomes `half` if all of
/// its users were downcast.
ir::Graph downcast_floats(const ir::Graph& graph, DType half, const std::vector<std::string>& kept);

/// Computes in float32 wherever the graph has half precision. Its weights become float32 too.
ir::Graph upcast_floats(const ir::Graph& graph);

/// Computes everything in float64, including the outputs. This is the most accurate result that a graph can give.
ir::Graph in_float64(const ir::Graph& graph);

}  // namespace lowbeam::passes
