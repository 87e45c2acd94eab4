// StableHLO and TOSA can neither take a size from data nor stop at a fault in it, such as an index out of range.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "ir/array.h"

namespace lowbeam::writers {

/// For `passes::Target::obstacle`: says so if this is the first node whose shape depends on data.
std::string data_size_obstacle(ir::Value node, std::string_view format);

/// Says where else a node is at fault, if it can be. It gets the node's operands in the new graph.
using FaultFinder = std::function<std::optional<ir::Array>(ir::Value node, const ir::Arrays& operands)>;

/// Computes the sizes that are read from data as tensors, so that no `BindSize` is left. No shape may depend on them.
/// If a condition on them fails, every result of the call is poisoned: floats become NaN, signed integers their lowest
/// value, and other dtypes their highest.
ir::Graph poison_on_faults(const ir::Graph& graph, const FaultFinder& find_other = {});

}  // namespace lowbeam::writers
