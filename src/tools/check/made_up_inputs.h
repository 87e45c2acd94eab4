#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace lowbeam::check {

/// Values for the inputs that are not state, in these shapes, and the same each time. Floats lie between 0 and 1.
/// Indices lie within what they index, and a size meets its requirements. Any other integer or bool is 1, which as a
/// mask hides nothing, and so spares no work.
std::vector<Tensor> made_up_inputs(const ir::Graph& graph, std::span<const Extents> shapes);

}  // namespace lowbeam::check
