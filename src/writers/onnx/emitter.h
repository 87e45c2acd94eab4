#pragma once

#include <string>
#include <vector>

#include "writers/onnx/export.h"
#include "writers/onnx/graph.h"

namespace lowbeam::onnx {

/// Fills a graph that has only its inputs so far.
void emit_nodes(const writers::Program& program, Runtime runtime, const std::vector<std::string>& output_names,
                Graph& graph);

}  // namespace lowbeam::onnx
