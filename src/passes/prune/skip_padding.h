#pragma once

#include "ir/graph.h"

namespace lowbeam::passes {

/// Sequence packing: gathers the live tokens of a batch into one list and computes only on those. It applies when most
/// of a model's matmuls work on tokens whose padding affects no output. The list's length is a data-dependent size,
/// which each call computes from the masks. Attention still gets whole sequences, in which each padding token is a copy
/// of the last live token before it.
///
/// Graphs with loops or data-dependent sizes are left unchanged.
ir::Graph skip_padding(const ir::Graph& graph);

}  // namespace lowbeam::passes
