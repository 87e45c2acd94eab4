#pragma once

#include "ir/graph.h"

namespace lowbeam::passes {

/// Where most of a model's products are on tokens whose padding no output depends on, gathers the live tokens of the
/// batch into one list, and computes on that. Its length is a size that each call finds from the masks. Attention
/// still gets whole sequences, in which each padded token is a copy of the last live one before it.
///
/// A graph with loops or with sizes that depend on data is left as it is.
ir::Graph skip_padding(const ir::Graph& graph);

}  // namespace lowbeam::passes
