// The text form of a graph. Engine files store it, so the parser must go on accepting every earlier version.
//
//   size batch in [0, 64]
//   require(0 < batch)
//   %0: float32[batch, 8] = input(name="x")
//   %1: float32[1, 8] = slice(%0, axis=0, start=0, length=1, step=1) from("aten.select.int", "head", "model.py:12")
//   return(%1)
#pragma once

#include <string>
#include <string_view>

#include "ir/graph.h"

namespace lowbeam::ir {

std::string print(const Graph& graph);

/// Parses and verifies a graph. An attribute that the text omits keeps its default.
Graph parse(std::string_view text);

}  // namespace lowbeam::ir
