#pragma once

#include <cstdint>
#include <string>

#include "ir/graph.h"

namespace lowbeam {

/// Whether calls of a model may be joined along the first axis of each input, and their results cut apart again.
struct BatchLimit {
  /// The most rows that one call can have, if there is no obstacle.
  int64_t rows = 1;
  /// Why joining could change an answer. It is empty if the graph proves that it cannot.
  std::string obstacle{};
};

BatchLimit batch_limit_of(const ir::Graph& imported);

}  // namespace lowbeam
