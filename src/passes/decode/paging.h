#pragma once

#include "ir/graph.h"

namespace lowbeam::passes {

/// Turns a decoder into one step of generation.
///
/// The decoder is (tokens [T], positions [T]) -> logits [T, V] for one sequence, and only its `CausalAttention` nodes
/// mix tokens. The step takes tokens of any of B sequences, in int64:
///
///   (tokens [T], positions [T], sequences [T], page tables [B, P], rows [R], cache) -> float32 logits [R, V]
///
/// It writes the tokens' keys and values to the cache, and computes the logits of those tokens that `rows` lists.
ir::Graph with_paged_cache(const ir::Graph& decoder, DType cache_dtype);

}  // namespace lowbeam::passes
