#pragma once

#include <optional>
#include <string>

#include "base/function_ref.h"
#include "ir/graph.h"

namespace lowbeam::passes {

/// A graph in two parts, so that what depends on weights alone is computed once.
struct PreparedGraph {
  /// From the original weights to the prepared ones. It has no inputs.
  ir::Graph preparation;
  /// What runs on every call. Its weights are the outputs of `preparation`.
  ir::Graph main;
};

/// Whether the reference evaluator might take seconds over this node, whose sizes are static.
bool is_heavy(ir::Value node);

enum class Folding : uint8_t { kLight, kAll };

/// Never folds what would make a weight much larger, such as a broadcast or a widening cast.
PreparedGraph prepare_weights(const ir::Graph& graph, Folding folding = Folding::kLight);

/// The part of a preparation that makes just some of its values. The time that it takes is that of the part.
ir::Graph extract_subgraph(const std::vector<ir::Value>& outputs);
ir::Graph with_outputs_where(const ir::Graph& preparation, FunctionRef<bool(ir::Value)> is_wanted);

/// Which output of the preparation a weight of the main graph stands for.
size_t prepared_index(const ir::Weight& weight);

/// The name of the original weight, if `prepared` holds just its elements, rearranged.
std::optional<std::string> rearranged_weight(ir::Value prepared);

/// That original, from the elements of `prepared`.
Tensor restore_original(ir::Value prepared, Tensor elements);

}  // namespace lowbeam::passes
