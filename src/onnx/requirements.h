#pragma once

#include "onnx/sizes.h"

namespace lowbeam::onnx {

/// The same elements as `result`, which is of that shape, but only if the sizes meet the source's requirements.
///
/// ONNX has no assertion. So the result is made to depend on an index that is out of range unless each requirement
/// holds, and the runtime's error then quotes the node's name. What nodes need for themselves is left to them.
Id after_checks(Graph& graph, Sizes& sizes, const ir::Graph& source, Id result, const ir::Shape& shape);

}  // namespace lowbeam::onnx
