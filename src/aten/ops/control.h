#pragma once

#include "aten/item.h"

namespace lowbeam::aten {

/// Returns the next state, followed by this iteration's outputs.
using LoopBody = std::function<Arrays(const Arrays& state, Array position)>;

/// Builds a loop that runs `body` for each position below `count`. Returns the final state, followed by the outputs of
/// all iterations, stacked along the first axis. `stacks` gives the types of those stacked outputs.
Arrays for_each_position(Builder& b, Expr count, bool backwards, const Arrays& initial,
                         const std::vector<ir::Type>& stacks, const LoopBody& body);

}  // namespace lowbeam::aten
