#pragma once

#include <optional>
#include <string>

#include "base/function_ref.h"
#include "ir/graph.h"

namespace lowbeam::passes {

/// A graph split in two for constant folding, so that values that depend only on weights are computed once.
struct PreparedGraph {
  /// Computes the prepared weights from the original ones. It has no inputs.
  ir::Graph preparation;
  /// Runs on every call. Its weights are the outputs of `preparation`.
  ir::Graph main;
};

/// Whether the reference evaluator might take seconds to compute this node. The node's sizes must be static.
bool is_heavy(ir::Value node);

enum class Folding : uint8_t { kLight, kAll };

/// Splits the graph. Nodes that would make a weight much larger, such as broadcasts and upcasts, are never folded.
PreparedGraph prepare_weights(const ir::Graph& graph, Folding folding = Folding::kLight);

/// Extracts the part of a preparation that computes `outputs`, in time proportional to the size of that part.
ir::Graph extract_subgraph(const std::vector<ir::Value>& outputs);
ir::Graph with_outputs_where(const ir::Graph& preparation, FunctionRef<bool(ir::Value)> is_wanted);

/// The index of the preparation's output that supplies this weight of the main graph.
size_t prepared_index(const ir::Weight& weight);

/// The name of the original weight, if `prepared` is only a reshape or permutation of it.
std::optional<std::string> rearranged_weight(ir::Value prepared);

/// That name, or those of the weights that are the parts of a concat, if `prepared` is only a rearrangement of that.
std::vector<std::string> weights_within(ir::Value prepared);

/// Recovers one of those original weights from the elements of `prepared`.
Tensor restore_original(const std::string& name, ir::Value prepared, Tensor elements);

}  // namespace lowbeam::passes
