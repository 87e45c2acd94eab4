#pragma once

#include <set>
#include <string>

#include "ir/graph.h"

namespace lowbeam::passes {

struct RaisedQuantizers {
  ir::Graph graph;
  /// The weights whose values the graph now relies on: limits and zero points.
  std::set<std::string> frozen;
};

/// Finds quantization that is written as arithmetic, as Brevitas' is, and products of bytes in int32. It also gives
/// each zero point the dtype of its integers, where that loses nothing. A graph with none of these stays as it is.
RaisedQuantizers raise_quantizers(const ir::Graph& graph, const ir::Weights& weights);

}  // namespace lowbeam::passes
