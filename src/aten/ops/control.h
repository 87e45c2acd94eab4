#pragma once

#include "aten/item.h"

namespace lowbeam::aten {

/// The next state, and what the turn yields.
using Turn = std::function<Arrays(const Arrays& state, Array position)>;

/// Takes a turn for each position below `count`. Gives the last state, and then, of the types in `stacks`, what the
/// turns yielded, stacked along the first axis.
Arrays for_each_position(Builder& b, Expr count, bool backwards, const Arrays& initial,
                         const std::vector<ir::Type>& stacks, const Turn& turn);

}  // namespace lowbeam::aten
