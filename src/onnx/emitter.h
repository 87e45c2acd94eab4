#pragma once

#include <set>
#include <string>
#include <vector>

#include "onnx/export.h"
#include "onnx/graph.h"

namespace lowbeam::onnx {

/// Fills a graph that has only its inputs so far. Gives a note for each node that is less precise than the model's.
std::set<std::string> emit_nodes(const emit::Program& program, Runtime runtime,
                                 const std::vector<std::string>& output_names, Graph& graph);

}  // namespace lowbeam::onnx
