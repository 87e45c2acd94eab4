// Loops over arrays.
#pragma once

#include "ir/array.h"

namespace lowbeam::ir {

/// Replaces the state by `body` of it for as long as its first array, a bool of rank 0, is true.
Arrays iterate_while(const Arrays& initial, const std::function<Arrays(const Arrays&)>& body);

/// Replaces the state by `body` of it, for each step from 0 up to `count`, an int64 of rank 0.
Arrays iterate(Array count, const Arrays& initial, const std::function<Arrays(const Arrays&, Array step)>& body);

/// Returns the next state, followed by this iteration's outputs.
using LoopBody = std::function<Arrays(const Arrays& state, Array position)>;

/// Builds a loop that runs `body` for each position below `count`. Returns the final state, followed by the outputs of
/// all iterations, stacked along the first axis. `stacks` gives the types of those stacked outputs.
Arrays for_each_position(Builder& b, Expr count, bool backwards, const Arrays& initial, const std::vector<Type>& stacks,
                         const LoopBody& body);

/// Whether any element of a bool array is true, as a bool of rank 0.
inline Array any(Array truths) { return truths.max(all_axes(truths.rank())).reshape({}); }

}  // namespace lowbeam::ir
