// Tokenizers and NumPy choose integer dtypes of their own. Where the model cannot tell, a caller need not convert them.
#pragma once

#include "ir/graph.h"

namespace lowbeam {

/// Whether the model computes the same from the same numbers in another dtype: int32 for an int64 input or the
/// reverse, or integers of 0 and 1 for a bool input.
bool takes_other_integers(const ir::Graph& graph, ir::Value input);

}  // namespace lowbeam
